//! NVIDIA's libraries, loaded at run time.
//!
//! cudarc supplies the types and signatures. Its own loader panics on a missing library or symbol, and cannot be
//! given a folder, so each library's functions are resolved here, all at once, into a table.

pub mod cublaslt;
pub mod cudnn;
pub mod driver;
pub mod nvrtc;
pub mod tensor_map;

use std::ffi::OsStr;
use std::path::PathBuf;

use libloading::Library;

use crate::contract::{Fault, SetupKey};

/// Declares a table of functions, each checked against cudarc's declaration. They return the status as a number,
/// since a newer library may return one that cudarc's enums lack.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case, clippy::type_complexity)]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl Functions {
            fn resolve(library: &'static libloading::Library) -> Result<Self, String> {
                $(let _: unsafe fn($($argument),*) -> _ = sys::$name;)*
                Ok(Self {
                    // SAFETY: the arguments are those that cudarc declares, and the library is never unloaded.
                    $($name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| format!("it is too old to have {}", stringify!($name)))?,)*
                })
            }
        }
    };
}
use functions;

/// Where the operands of a library's matmul or convolution are. A convolution's input is the left one.
#[derive(Clone, Copy, Debug)]
pub struct Operands<T> {
    pub left: T,
    pub right: T,
    pub bias: Option<T>,
    pub addend: Option<T>,
    pub result: T,
    pub workspace: T,
}

impl<T> Operands<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Operands<U> {
        Operands {
            left: convert(self.left),
            right: convert(self.right),
            bias: self.bias.map(&convert),
            addend: self.addend.map(&convert),
            result: convert(self.result),
            workspace: convert(self.workspace),
        }
    }
}

/// A library that only some offers need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Optional {
    Nvrtc,
    CublasLt,
    Cudnn,
}

impl Optional {
    pub const ALL: [Self; 3] = [Self::Nvrtc, Self::CublasLt, Self::Cudnn];

    pub fn key(self) -> SetupKey {
        SetupKey::of(&self.name())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvrtc => "NVRTC",
            Self::CublasLt => "cuBLASLt",
            Self::Cudnn => "cuDNN",
        }
    }

    fn unavailable(self, cuda: u32, cause: &str) -> Fault {
        let wheel = match (self, cuda) {
            (Self::Nvrtc, 12) => "nvidia-cuda-nvrtc-cu12",
            (Self::Nvrtc, _) => "nvidia-cuda-nvrtc",
            (Self::CublasLt, 12) => "nvidia-cublas-cu12",
            (Self::CublasLt, _) => "nvidia-cublas",
            (Self::Cudnn, 12) => "nvidia-cudnn-cu12",
            (Self::Cudnn, _) => "nvidia-cudnn-cu13",
        };
        Fault::Unavailable {
            setup: Some(self.key()),
            cause: format!("{} cannot be used: {cause}", self.name()),
            remedy: format!(
                "install the newest for CUDA {cuda}, or run `pip install --upgrade {wheel}` and name `site-packages/nvidia` as a \
                 CUDA library folder"
            ),
        }
    }
}

/// Where to look for libraries, and for which CUDA.
#[derive(Clone, Debug)]
pub struct Search {
    pub folders: Vec<PathBuf>,
    /// The newest major version that both the driver and the GPU run. Libraries of an older one work too.
    pub cuda: u32,
}

impl Search {
    /// The file names of a library for each CUDA that the driver runs, newest first.
    fn versions(&self, name: impl Fn(u32) -> String) -> Vec<String> {
        (driver::OLDEST_CUDA..=self.cuda.min(driver::NEWEST_CUDA))
            .rev()
            .map(name)
            .collect()
    }
}

/// Opens the first of `names` that loads, for the life of the process: from the folders, then from the system.
fn open(folders: &[PathBuf], names: &[String]) -> Result<&'static Library, String> {
    const WHEELS: [&str; 5] = ["", "cu13", "cuda_nvrtc", "cublas", "cudnn"];
    let binaries: &[&str] = if cfg!(windows) {
        &["bin", "bin/x86_64", "bin/x64"]
    } else {
        &["lib", "lib64"]
    };
    let roots = folders
        .iter()
        .flat_map(|folder| [folder.clone(), folder.join("nvidia")]);
    let wheels = roots.flat_map(|root| WHEELS.map(|wheel| root.join(wheel)));
    let places = wheels.flat_map(|wheel| binaries.iter().map(move |folder| wheel.join(folder)));
    let places = folders.iter().cloned().chain(places);
    let files = places.flat_map(|place| names.iter().map(move |name| place.join(name)));
    // SAFETY: loading runs the initialisers of NVIDIA's libraries, which ask nothing of the caller.
    let load = |path: &OsStr| unsafe { Library::new(path) }.map(|library| &*Box::leak(Box::new(library)));
    let mut cause = format!("{} was not found", names.join(" or "));
    for file in files.filter(|file| file.is_file()) {
        match load(file.as_os_str()) {
            Ok(library) => return Ok(library),
            Err(error) => {
                let reason = std::error::Error::source(&error).unwrap_or(&error);
                cause = format!("{} does not load ({reason})", file.display());
            }
        }
    }
    names
        .iter()
        .find_map(|name| load(name.as_ref()).ok())
        .ok_or(cause)
}

/// Calls one of the functions by which NVIDIA's libraries give a version.
fn read_version(library: &Library, function: &str) -> Result<u64, String> {
    // SAFETY: each of them takes nothing and returns a size.
    let version = unsafe {
        library
            .get::<unsafe extern "C" fn() -> usize>(function)
            .map(|get| get())
    };
    version
        .map(|version| version as u64)
        .map_err(|error| error.to_string())
}

fn file_name(stem: &str, version: u32) -> String {
    if cfg!(windows) {
        format!("{stem}64_{version}.dll")
    } else {
        format!("lib{stem}.so.{version}")
    }
}

/// A library's object, destroyed on drop.
pub struct Owned<T: Copy> {
    raw: T,
    destroy: unsafe extern "C" fn(T) -> u32,
}

// SAFETY: NVIDIA's objects may be used from any thread; those that a call changes are kept behind a lock.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T> Owned<*mut T> {
    /// # Safety
    ///
    /// When `create` succeeds it has written an object that `destroy` takes.
    pub unsafe fn new(
        destroy: unsafe extern "C" fn(*mut T) -> u32,
        create: impl FnOnce(*mut *mut T) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let mut raw = std::ptr::null_mut();
        create(&raw mut raw)?;
        Ok(Self { raw, destroy })
    }

    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that the object is live and that this destroys it.
        unsafe { (self.destroy)(self.raw) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_gets_no_library_of_a_newer_cuda() {
        let versions = |cuda| {
            Search {
                folders: Vec::new(),
                cuda,
            }
            .versions(|version| version.to_string())
        };
        assert_eq!(versions(12), ["12"]);
        assert_eq!(versions(13), ["13", "12"]);
        assert_eq!(versions(14), ["13", "12"]);
    }

    #[test]
    fn a_damaged_library_in_a_wheel_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let wheel = folder
            .path()
            .join("nvidia/cublas")
            .join(if cfg!(windows) { "bin" } else { "lib" });
        let names = [file_name("placewise_test", 1)];
        let folders = [folder.path().to_owned()];
        assert_eq!(
            open(&folders, &names).unwrap_err(),
            format!("{} was not found", names[0])
        );
        std::fs::create_dir_all(&wheel).unwrap();
        std::fs::write(wheel.join(&names[0]), "not a library").unwrap();
        let cause = open(&folders, &names).unwrap_err();
        assert!(
            cause.contains("cublas") && cause.contains("does not load"),
            "{cause}"
        );
    }
}
