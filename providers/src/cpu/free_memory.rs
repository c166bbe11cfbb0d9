//! The memory that the process could still take. Linux grants more than that, and ends the process when it is touched.

/// The free memory and swap, or the limit of the process's control groups, if that is known to be less than `wanted`.
pub fn free_memory_if_below(wanted: u64) -> Option<u64> {
    const WORTH_ASKING: u64 = 64 << 20;
    if wanted < WORTH_ASKING {
        return None;
    }
    #[cfg(target_os = "linux")]
    return linux::room().filter(|&room| room < wanted);
    #[cfg(not(target_os = "linux"))]
    None
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;

    use procfs::process::Process;
    use procfs::{Current, Meminfo, ProcessCGroup};

    pub fn room() -> Option<u64> {
        let free = Meminfo::current()
            .ok()
            .and_then(|info| Some(info.mem_available? + info.swap_free));
        let groups = Process::myself().and_then(|process| process.cgroups());
        let limits = groups
            .iter()
            .flatten()
            .filter_map(|group| limit(Path::new("/sys/fs/cgroup"), group));
        limits.chain(free).min()
    }

    /// The least limit of a group and of those above it, where systemd and Slurm set theirs.
    fn limit(mount: &Path, group: &ProcessCGroup) -> Option<u64> {
        let (root, file) = match group.hierarchy {
            0 => (mount.to_owned(), "memory.max"),
            _ if group.controllers.iter().any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |folder: &Path| {
            std::fs::read_to_string(root.join(folder).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        Path::new(group.pathname.trim_start_matches('/'))
            .ancestors()
            .filter_map(read)
            .min()
    }

    #[test]
    fn a_limit_above_the_process_counts_in_both_versions_of_control_groups() {
        let mount = tempfile::tempdir().unwrap();
        let files = [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "4000\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ];
        for (file, text) in files {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let limit_of = |hierarchy, controller: &str| {
            let (controllers, pathname) = (vec![controller.into()], "/job/step".into());
            limit(
                mount.path(),
                &ProcessCGroup {
                    hierarchy,
                    controllers,
                    pathname,
                },
            )
        };
        assert_eq!(
            [limit_of(0, ""), limit_of(4, "memory"), limit_of(3, "cpu")],
            [Some(4000), Some(7000), None]
        );
    }
}
