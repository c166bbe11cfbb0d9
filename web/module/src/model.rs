//! A loaded model, with its engine and its state.

use std::cell::RefCell;
use std::collections::HashMap;

use js_sys::{Array, Function as JsFunction, Uint8Array};
use placewise::{Call, Dim, Engine, ErrorKind, Explanation, Function, Plan, Port, Program, Tensor, text};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::devices;
use crate::failure::{Failure, Result};
use crate::tensors::{self, NamedTensor};

#[wasm_bindgen]
extern "C" {
    pub type LoadOptions;
    /// Empty for `auto`.
    #[wasm_bindgen(method, getter)]
    fn devices(this: &LoadOptions) -> Vec<String>;
    #[wasm_bindgen(method, getter, js_name = gpuDevice)]
    fn gpu_device(this: &LoadOptions) -> JsValue;
    /// An input's name, then its output's, and so on.
    #[wasm_bindgen(method, getter)]
    fn state(this: &LoadOptions) -> Vec<String>;
    #[wasm_bindgen(method, getter, js_name = expectedCalls)]
    fn expected_calls(this: &LoadOptions) -> Option<f64>;
    #[wasm_bindgen(method, getter, js_name = onWarning)]
    fn on_warning(this: &LoadOptions) -> JsFunction;
}

thread_local! {
    static MODELS: RefCell<HashMap<u32, Model>> = RefCell::default();
}

pub struct Model {
    engine: Engine,
    function: Function,
    state: Vec<State>,
    on_warning: JsFunction,
}

/// An input that an output replaces after each call.
struct State {
    input: String,
    output: String,
    /// `None` until a call has given its first value.
    value: Option<Tensor>,
}

impl Model {
    /// Returns its description, as JSON.
    pub fn load(id: u32, bytes: &Uint8Array, options: &LoadOptions) -> Result<JsValue> {
        let named = options.devices();
        let mut builder = devices::engine(options.gpu_device());
        if !named.is_empty() {
            builder = builder.devices(&named.join(","));
        }
        if let Some(calls) = options.expected_calls() {
            builder = builder.expected_calls(calls as u64);
        }
        let engine = builder.build()?;
        if named.is_empty() {
            // Only opening a browser's GPU shows whether it is there, and layouts are chosen for those that may be.
            engine.devices();
        }
        for name in &named {
            engine.device(name)?;
        }
        let state: Vec<_> = options
            .state()
            .as_chunks()
            .0
            .iter()
            .cloned()
            .map(|[input, output]| State {
                input,
                output,
                value: None,
            })
            .collect();
        let program = with_state(Program::from_bytes(copy_of(bytes)?)?, &state)?;
        let description = json!({ "inputs": ports(&program.inputs()), "outputs": ports(&program.outputs()) });
        let model = Self {
            function: engine.compile(&program)?,
            engine,
            state,
            on_warning: options.on_warning(),
        };
        MODELS.with_borrow_mut(|models| models.insert(id, model));
        Ok(description.to_string().into())
    }

    /// Acts on a model, and then passes on its warnings.
    pub fn with(id: u32, act: impl FnOnce(&mut Self) -> Result<JsValue>) -> Result<JsValue> {
        let gone = "the model has been disposed of, or was lost when placewise had to start again";
        MODELS.with_borrow_mut(|models| {
            let model = models
                .get_mut(&id)
                .ok_or_else(|| Failure::new(ErrorKind::Options, gone))?;
            let outcome = act(model);
            for warning in model.engine.take_warnings() {
                _ = model
                    .on_warning
                    .call1(&JsValue::UNDEFINED, &warning.to_string().into());
            }
            outcome
        })
    }

    pub fn dispose(id: u32) {
        MODELS.with_borrow_mut(|models| models.remove(&id));
    }

    /// Returns the outputs that are no state, and the names of the devices that ran.
    pub fn run(&mut self, inputs: &[NamedTensor], verifies: bool) -> Result<JsValue> {
        let given = read(inputs)?;
        let call = self.call(&given)?;
        let mut outputs = if verifies { call.verify() } else { call }.run()?;
        let results = Array::new();
        for (name, tensor) in outputs
            .iter()
            .filter(|(name, _)| self.state.iter().all(|state| state.output != *name))
        {
            results.push(&tensors::to_js(name, tensor)?);
        }
        for state in &mut self.state {
            state.value = Some(outputs.take(&*state.output)?);
        }
        let ran: Array = outputs
            .devices()
            .iter()
            .map(|device| JsValue::from(devices::public_name(&device.name)))
            .collect();
        Ok(Array::of2(&results, &ran).into())
    }

    /// With `measures` it runs a recorded call, which leaves the state as it is.
    pub fn plan(&self, inputs: &[NamedTensor], measures: bool) -> Result<Plan> {
        let given = read(inputs)?;
        if measures && let Some(plan) = self.call(&given)?.record().run()?.plan() {
            return Ok(plan.clone());
        }
        Ok(self.call(&given)?.plan()?)
    }

    /// Returns the text and the page.
    pub fn explain(&self, inputs: &[NamedTensor], measures: bool, title: &str) -> Result<JsValue> {
        let plan = self.plan(inputs, measures)?;
        let explanation = Explanation::new(&plan)?;
        Ok(Array::of2(&explanation.text().into(), &explanation.html(title).into()).into())
    }

    pub fn set_parameter(&mut self, parameter: &NamedTensor) -> Result<JsValue> {
        self.function
            .set_parameter(&parameter.name(), &parameter.to_tensor()?.view()?)?;
        Ok(JsValue::UNDEFINED)
    }

    pub fn read_state(&self, name: &str) -> Result<JsValue> {
        let state = self.state.iter().find(|state| state.input == name);
        let value = state.and_then(|state| state.value.as_ref());
        tensors::to_js(
            name,
            value.ok_or_else(|| {
                Failure::new(ErrorKind::Input, format!("the model holds no state {name:?}"))
            })?,
        )
    }

    /// A value that is given for state takes the place of the one that is held.
    fn call<'a>(&'a self, given: &'a [(String, Tensor)]) -> Result<Call<'a>> {
        let mut call = self.function.call();
        for (name, tensor) in given
            .iter()
            .filter(|(name, _)| self.state.iter().all(|state| state.input != *name))
        {
            call = call.input(name.as_str(), tensor.view()?);
        }
        for State { input, output, value } in &self.state {
            let value = given
                .iter()
                .find(|(name, _)| name == input)
                .map(|(_, tensor)| tensor)
                .or(value.as_ref());
            let missing = || {
                Failure::new(
                    ErrorKind::Input,
                    format!("the first call must give the state {input:?}"),
                )
            };
            call = call.next_state(input.as_str(), output.as_str(), value.ok_or_else(missing)?);
        }
        Ok(call)
    }
}

fn read(inputs: &[NamedTensor]) -> Result<Vec<(String, Tensor)>> {
    inputs
        .iter()
        .map(|input| Ok((input.name(), input.to_tensor()?)))
        .collect()
}

fn copy_of(bytes: &Uint8Array) -> Result<Vec<u8>> {
    let (mut copy, len) = (Vec::new(), bytes.byte_length() as usize);
    if copy.try_reserve_exact(len).is_err() {
        let message = format!(
            "the file has {}, which is more than wasm's memory can hold",
            text::bytes(len as u64)
        );
        return Err(Failure::new(ErrorKind::OutOfMemory, message));
    }
    copy.resize(len, 0);
    bytes.copy_to(&mut copy);
    Ok(copy)
}

/// The program with its optional inputs that are state made required.
fn with_state(program: Program, state: &[State]) -> Result<Program> {
    let has = |ports: &[Port], name: &str| ports.iter().any(|port| port.name() == name);
    let (inputs, optional, outputs) = (program.inputs(), program.optional_inputs(), program.outputs());
    let mut supplied = Vec::new();
    for State { input, output, .. } in state {
        if !(has(&inputs, input) || has(&optional, input)) || !has(&outputs, output) {
            let message = format!(
                "state needs an input {input:?} and an output {output:?}, which the model does not both have"
            );
            return Err(Failure::new(ErrorKind::Options, message));
        }
        supplied.extend(has(&optional, input).then_some(input.as_str()));
    }
    Ok(if supplied.is_empty() {
        program
    } else {
        program.with_supplied(&supplied)?
    })
}

fn ports(ports: &[Port]) -> Vec<Value> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Unknown => Value::Null,
        named => json!(named.to_string()),
    };
    let described = |port: &Port| {
        let shape = port.dims().map(|dims| dims.iter().map(size).collect::<Vec<_>>());
        json!({ "name": port.name(), "dtype": port.dtype().map(|dtype| dtype.name()), "shape": shape })
    };
    ports.iter().map(described).collect()
}
