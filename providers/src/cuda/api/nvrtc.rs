//! NVRTC, which compiles generated source to a GPU's machine code. It needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram};

use super::driver::HOPPER;
use super::{Optional, Search};
use crate::contract::Fault;

super::functions! {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
}

/// The reference rounds after each primitive, so a multiplication and an addition are never contracted. Matmuls
/// ask for their fused multiply-adds by name.
const OPTIONS: [&CStr; 3] = [
    c"--std=c++17",
    c"--fmad=false",
    c"--device-as-default-execution-space",
];

/// The compiler, set to one architecture.
pub struct Nvrtc {
    api: Functions,
    target: CString,
    /// As 1000 × major + 10 × minor.
    pub version: u64,
}

impl Nvrtc {
    pub fn load(search: &Search, architecture: u32) -> Result<Self, Fault> {
        let unavailable = |cause: String| Optional::Nvrtc.unavailable(search.cuda, &cause);
        let names = search.versions(|cuda| match cfg!(windows) {
            true => format!("nvrtc64_{cuda}0_0.dll"),
            false => super::file_name("nvrtc", cuda),
        });
        let api = super::open(&search.folders, &names)
            .and_then(Functions::resolve)
            .map_err(unavailable)?;
        let mut count = 0;
        // SAFETY: the list has the length that the library asked for.
        let supported = unsafe {
            (api.nvrtcGetNumSupportedArchs)(&raw mut count);
            let mut supported = vec![0; count as usize];
            (api.nvrtcGetSupportedArchs)(supported.as_mut_ptr());
            supported
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to live integers.
        unsafe { (api.nvrtcVersion)(&raw mut major, &raw mut minor) };
        if cfg!(windows) {
            // NVRTC opens this by its bare name, which finds it only if it is loaded already or is on the path.
            _ = super::open(&search.folders, &[format!("nvrtc-builtins64_{major}{minor}.dll")]);
        }
        let targets = supported.iter().map(|&target| target as u32);
        let Some(target) = targets.filter(|&target| runs_on(target, architecture)).max() else {
            return Err(unavailable(format!(
                "version {major}.{minor} does not compile for sm_{architecture}"
            )));
        };
        // Hopper's `wgmma` runs on no later GPU, so it has a target of its own.
        let suffix = if target == HOPPER { "a" } else { "" };
        Ok(Self {
            api,
            version: (1000 * major + 10 * minor) as u64,
            target: CString::new(format!("--gpu-architecture=sm_{target}{suffix}")).unwrap_or_default(),
        })
    }

    /// Returns a cubin.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>, Fault> {
        let source = CString::new(source).map_err(|error| Fault::Prepare(error.to_string()))?;
        let options: Vec<_> = OPTIONS
            .into_iter()
            .chain([self.target.as_c_str()])
            .map(CStr::as_ptr)
            .collect();
        let (api, mut program) = (&self.api, null_mut());
        // SAFETY: the strings outlive the program, which is used only between its creation and its destruction.
        unsafe {
            let name = c"kernel.cu".as_ptr();
            let created =
                (api.nvrtcCreateProgram)(&raw mut program, source.as_ptr(), name, 0, null(), null());
            if created != 0 {
                return Err(Fault::Prepare(format!(
                    "NVRTC refused the source with error {created}"
                )));
            }
            let status = (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let result = if status == 0 {
                Ok(read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN))
            } else {
                let log = read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
                let log = String::from_utf8_lossy(&log);
                let log = log.trim_end_matches(['\0', '\n']);
                Err(Fault::Prepare(format!("NVRTC failed with error {status}: {log}")))
            };
            (api.nvrtcDestroyProgram)(&raw mut program);
            result
        }
    }
}

/// Machine code runs on later GPUs of the same major version, except to and from Tegra's.
fn runs_on(target: u32, architecture: u32) -> bool {
    const TEGRA: [u32; 5] = [72, 87, 88, 101, 110];
    let has_tegra = TEGRA.contains(&target) || TEGRA.contains(&architecture);
    target == architecture || !has_tegra && target / 10 == architecture / 10 && target < architecture
}

/// # Safety
///
/// The program is live, and the functions are the pair for one of its products.
unsafe fn read(
    program: nvrtcProgram,
    size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> u32,
    contents: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> u32,
) -> Vec<u8> {
    let mut len = 0;
    // SAFETY: the caller's promise, and the buffer has the size that the library asked for.
    unsafe {
        size(program, &raw mut len);
        let mut bytes = vec![0u8; len];
        if len > 0 {
            contents(program, bytes.as_mut_ptr().cast());
        }
        bytes
    }
}
