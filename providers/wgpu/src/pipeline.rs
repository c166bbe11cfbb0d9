//! Compiled shaders, and a region's dispatches as an executable.

use std::sync::Mutex;

use placewise_contract::{Buffers, Executable, Fault, Queue, SetupKey, Span, own_queue};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::context::{Context, lock};
use super::queue::WgpuQueue;
use super::wgsl::{Binding, Launch, library};

#[derive(Clone)]
pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// Every pipeline that a device has compiled, keyed by its code.
#[derive(Default)]
pub(super) struct Pipelines {
    by_code: Mutex<FxHashMap<String, Pipeline>>,
    keys: Mutex<FxHashSet<SetupKey>>,
}

pub(super) fn compile_key(launch: &Launch) -> SetupKey {
    SetupKey::of(&launch.code)
}

impl Pipelines {
    pub fn has(&self, key: SetupKey) -> bool {
        lock(&self.keys).contains(&key)
    }

    fn get(&self, context: &Context, launch: &Launch) -> Result<Pipeline, Fault> {
        if let Some(pipeline) = lock(&self.by_code).get(&launch.code) {
            return Ok(pipeline.clone());
        }
        tracing::trace!(code = launch.code, "compiling WGSL");
        let mut module = None;
        let compiled = context.checked(0, || {
            compile(
                &context.device,
                module.insert(parse(&context.device, launch)),
                launch,
            )
        });
        let last_message = || {
            context
                .waiter
                .block_on(module?.get_compilation_info())
                .messages
                .pop()
        };
        let pipeline = compiled.map_err(|fault| match fault {
            Fault::Failed(cause) => Fault::Prepare(last_message().map_or(cause, |last| last.message)),
            other => other,
        })?;
        lock(&self.by_code).insert(launch.code.clone(), pipeline.clone());
        lock(&self.keys).insert(compile_key(launch));
        Ok(pipeline)
    }
}

fn parse(device: &wgpu::Device, launch: &Launch) -> wgpu::ShaderModule {
    let source = wgpu::ShaderSource::Wgsl(library::link(&launch.code).into());
    let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
    // SAFETY: generated code stays inside views that fit their buffers, checks every index that comes from data,
    // bounds each loop, and divides only by what is not 0. The added checks would stop drivers unrolling matmuls.
    unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) }
}

fn compile(device: &wgpu::Device, module: &wgpu::ShaderModule, launch: &Launch) -> Pipeline {
    let storage = launch
        .bindings
        .iter()
        .map(|binding| wgpu::BufferBindingType::Storage {
            read_only: !binding.is_written(),
        });
    let entries: Vec<_> = (0..)
        .zip([wgpu::BufferBindingType::Uniform].into_iter().chain(storage))
        .map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        })
        .collect();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: 0,
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&pipeline_layout),
        module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Pipeline { pipeline, layout }
}

/// A pipeline with the sizes of one launch.
pub(super) struct Dispatch {
    /// Part of the key of a queue's cache of bind groups.
    pub id: usize,
    pub pipeline: Pipeline,
    pub parameters: wgpu::Buffer,
    pub bindings: Vec<Binding>,
    pub groups: u32,
}

impl Dispatch {
    pub fn new(context: &Context, pipelines: &Pipelines, launch: Launch) -> Result<Self, Fault> {
        Ok(Self {
            id: context.next_id(),
            pipeline: pipelines.get(context, &launch)?,
            parameters: context.uniform(&launch.parameters)?,
            bindings: launch.bindings,
            groups: launch.groups,
        })
    }

    /// The span behind each binding. `faults` is the queue's record.
    pub fn spans(&self, buffers: Buffers<'_>, faults: Span) -> SmallVec<[Span; 6]> {
        let span = |binding: &Binding| match *binding {
            Binding::Input(position) => buffers.inputs[position as usize],
            Binding::Output(position) => buffers.outputs[position as usize],
            Binding::Scratch { offset, bytes } => buffers.scratch.part(offset, bytes),
            Binding::Faults => faults,
        };
        self.bindings.iter().map(span).collect()
    }
}

pub(super) struct Dispatches(pub Vec<Dispatch>);

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Dispatches {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<WgpuQueue>(queue)?;
        self.0
            .iter()
            .try_for_each(|dispatch| queue.batch.dispatch(dispatch, buffers))
    }
}
