use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A working folder with its own cache. It starts with the files of `tests/data`.
pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../fixtures")
        .join(name)
}

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"))
            .unwrap()
            .map(Result::unwrap)
        {
            if entry.path().is_file() {
                fs::copy(entry.path(), folder.0.path().join(entry.file_name())).unwrap();
            }
        }
        folder
    }

    /// Copies a file of `fixtures/` in, under its last name.
    pub fn with(self, name: &str) -> Self {
        self.write(name.rsplit('/').next().unwrap(), fs::read(fixture(name)).unwrap());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Each member of an archive of `f32` arrays: its name, its shape as its header spells it, and its values.
    pub fn arrays(&self, name: &str) -> Vec<(String, String, Vec<f32>)> {
        let mut archive = zip::ZipArchive::new(File::open(self.path(name)).unwrap()).unwrap();
        let read = |index| {
            let (mut member, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
            member.read_to_end(&mut bytes).unwrap();
            let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
            let shape = String::from_utf8_lossy(header)
                .split(['(', ')'])
                .nth(1)
                .unwrap()
                .to_owned();
            let values = data
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_ne_bytes)
                .collect();
            (member.name().unwrap().into_owned(), shape, values)
        };
        let count = zip::ZipArchive::new(File::open(self.path(name)).unwrap())
            .unwrap()
            .len();
        (0..count).map(read).collect()
    }

    /// Runs `placewise` with the words of `arguments`.
    pub fn run(&self, arguments: &str) -> Outcome {
        self.run_with(arguments, &[])
    }

    pub fn run_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
        let output = Command::new(env!("CARGO_BIN_EXE_placewise"))
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .env("PLACEWISE_CACHE", "cache")
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome {
            status: output.status.code().expect("no signal ends the process"),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> Outcome {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "placewise {arguments}\n{}", outcome.stderr);
        outcome
    }

    /// Runs commands, and sets down each with its status and all that it printed.
    pub fn transcript(&self, commands: &[&str]) -> String {
        let entry = |command: &&str| {
            let Outcome {
                status,
                stdout,
                stderr,
            } = self.run(command);
            // These words depend on the features of the build.
            let stderr = stderr
                .replace(", wgpu", "")
                .replace("build with the cargo feature `ort`, ", "");
            format!("$ placewise {command}\n{stderr}{stdout}[{status}]\n\n")
        };
        commands.iter().map(entry).collect()
    }
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
