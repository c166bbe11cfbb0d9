//! Compiles each kernel once for a device, keeps it, and launches it.

use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{
    CUfunction, CUfunction_attribute, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue,
    CUlaunchConfig, CUmodule, CUstream,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::api::driver::AMPERE;
use super::api::nvrtc::Nvrtc;
use super::api::tensor_map::MAP_WORDS;
use super::api::{Owned, Search};
use super::cache::Cache;
use super::context::Context;
use super::prior::ampere_setup;
use super::recipe::{Buffer, Launch, MOST_WORDS};
use super::source::{AMPERE_SHARED_BYTES, Source, THREADS, VOLTA_SHARED_BYTES};
use crate::contract::{Fault, SetupKey};

pub const NEEDS_AMPERE: &str = "generated tensor-core and attention kernels need compute capability 8.0";

/// Past this many, the kernels that no executable holds are unloaded.
const MOST_KEPT: usize = 2048;

/// What a block may use without asking for more.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;

/// Its lock is held while it is compiled, so that other threads wait for it and not for other kernels.
type Entry = Arc<Mutex<Option<Arc<Function>>>>;

pub struct Kernels {
    architecture: u32,
    pub nvrtc: Result<Nvrtc, Fault>,
    pub cache: Option<Cache>,
    loaded: Mutex<FxHashMap<Source, Entry>>,
    /// Those that are loaded, or on disk.
    compiled: Mutex<FxHashSet<SetupKey>>,
}

/// A loaded kernel.
pub struct Function {
    raw: CUfunction,
    _module: Owned<CUmodule>,
    context: Arc<Context>,
}

// SAFETY: a function may be launched from many threads at once.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Kernels {
    /// Loads NVRTC, since its version says which kernels on disk may be used.
    pub fn new(search: &Search, architecture: u32, cache_folder: Option<&Path>) -> Self {
        let nvrtc = Nvrtc::load(search, architecture);
        let version = nvrtc.as_ref().ok().map(|nvrtc| nvrtc.version);
        let cache = cache_folder.map(|folder| Cache::new(folder, search.cuda, architecture, version));
        let compiled = Mutex::new(cache.iter().flat_map(Cache::keys).collect());
        Self {
            architecture,
            nvrtc,
            cache,
            loaded: Mutex::default(),
            compiled,
        }
    }

    pub fn is_compiled(&self, key: SetupKey) -> bool {
        self.compiled
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .contains(&key)
    }

    pub fn function(&self, context: &Arc<Context>, launch: &Launch) -> Result<Arc<Function>, Fault> {
        let needs_ampere = launch.source.template.needs_ampere();
        if needs_ampere && self.architecture < AMPERE {
            return Err(Fault::Unavailable {
                setup: Some(ampere_setup().key),
                cause: NEEDS_AMPERE.into(),
                remedy: "on an older GPU, cuBLASLt and cuDNN reach the tensor cores".into(),
            });
        }
        let entry = self.entry(&launch.source);
        let mut entry = entry.lock().unwrap_or_else(PoisonError::into_inner);
        let function = match &*entry {
            Some(function) => function.clone(),
            None => {
                let key = SetupKey::of(&launch.source);
                let function = Function::load(context, &self.cubin(key, &launch.text())?)?;
                self.compiled
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(key);
                entry.insert(Arc::new(function)).clone()
            }
        };
        if launch.shared_bytes > DEFAULT_SHARED_BYTES {
            function.raise_shared_limit(if needs_ampere {
                AMPERE_SHARED_BYTES
            } else {
                VOLTA_SHARED_BYTES
            })?;
        }
        Ok(function)
    }

    fn entry(&self, source: &Source) -> Entry {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = loaded.get(source) {
            return entry.clone();
        }
        if loaded.len() >= MOST_KEPT {
            self.unload_unused(&mut loaded);
        }
        loaded.entry(source.clone()).or_default().clone()
    }

    fn unload_unused(&self, loaded: &mut FxHashMap<Source, Entry>) {
        let is_unused = |entry: &mut Entry| {
            let function = Arc::get_mut(entry).and_then(|entry| entry.get_mut().ok());
            function.is_some_and(|function| function.as_ref().is_none_or(|held| Arc::strong_count(held) == 1))
        };
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        for (source, _) in loaded.extract_if(|_, entry| is_unused(entry)) {
            if self.cache.is_none() {
                compiled.remove(&SetupKey::of(&source));
            }
        }
    }

    fn cubin(&self, key: SetupKey, text: &str) -> Result<Vec<u8>, Fault> {
        if let Some(cubin) = self.cache.as_ref().and_then(|cache| cache.read(key, text)) {
            return Ok(cubin);
        }
        let cubin = self.nvrtc.as_ref().map_err(Fault::clone)?.compile(text)?;
        self.cache.iter().for_each(|cache| cache.write(key, text, &cubin));
        Ok(cubin)
    }
}

impl Function {
    fn load(context: &Arc<Context>, cubin: &[u8]) -> Result<Self, Fault> {
        let (api, mut raw) = (context.api(), null_mut());
        let check = |status| {
            context
                .check("load a kernel", status)
                .map_err(Fault::while_preparing)
        };
        // SAFETY: the bytes are a whole cubin, which the driver copies, and the functions are a pair.
        let module = unsafe {
            let module = Owned::new(api.cuModuleUnload, |made| {
                check((api.cuModuleLoadData)(made, cubin.as_ptr().cast()))
            })?;
            check((api.cuModuleGetFunction)(
                &raw mut raw,
                module.raw(),
                c"run".as_ptr(),
            ))?;
            module
        };
        Ok(Self {
            raw,
            _module: module,
            context: context.clone(),
        })
    }

    fn raise_shared_limit(&self, bytes: usize) -> Result<(), Fault> {
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        let status = unsafe { (self.context.api().cuFuncSetAttribute)(self.raw, limit, bytes as i32) };
        self.context
            .check("give a kernel its shared memory", status)
            .map_err(Fault::while_preparing)
    }

    /// Runs some of a launch's blocks. Only a fused kernel can start past its first.
    ///
    /// # Safety
    ///
    /// This is the launch's kernel, and each buffer's address reaches all that those blocks touch, until they have run.
    pub unsafe fn launch(
        &self,
        launch: &Launch,
        blocks: std::ops::Range<usize>,
        address: impl Fn(Buffer) -> usize,
        stream: CUstream,
    ) -> Result<(), Fault> {
        let mut room = [MaybeUninit::<u64>::uninit(); MOST_WORDS];
        let words = room[..launch.words.len()].write_copy_of_slice(&launch.words);
        words[0] += blocks.start as u64;
        for &(word, buffer) in &launch.pointers {
            let word = &mut words[usize::from(word)];
            *word = word.wrapping_add(address(buffer) as u64);
        }
        if self.context.has_tma {
            for ((map, place), words) in launch.tensor_maps.iter().zip(words.chunks_mut(MAP_WORDS)) {
                let status = map.encode(self.context.api(), address(place.buffer) + place.offset, words);
                self.context.check("describe a tensor", status)?;
            }
        }
        let mut overlap = CUlaunchAttribute {
            id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: CUlaunchAttributeValue {
                programmaticStreamSerializationAllowed: 1,
            },
        };
        let config = CUlaunchConfig {
            gridDimX: blocks.len() as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: THREADS as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes as u32,
            hStream: stream,
            attrs: &raw mut overlap,
            numAttrs: self.context.overlaps_launches.into(),
        };
        let (api, mut arguments) = (self.context.api(), [words.as_mut_ptr().cast()]);
        // SAFETY: the caller's promise. The source asserts that its one argument has the size of these words.
        let status = unsafe {
            (api.cuLaunchKernelEx)(&raw const config, self.raw, arguments.as_mut_ptr(), null_mut())
        };
        self.context.check("launch a kernel", status)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        self.context.settle();
    }
}
