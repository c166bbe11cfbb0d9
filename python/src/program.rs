//! A loaded model, which belongs to no engine.

use numpy::PyArrayDescr;
use placewise::{Dim, Port};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Array, Readable};
use crate::errors::raise;

#[pyclass(frozen, module = "placewise._native")]
pub struct Program(pub placewise::Program);

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Symbol(String),
}

/// The fields of `placewise.Port`.
#[derive(IntoPyObject)]
struct PortFields<'py> {
    name: String,
    dtype: Option<Bound<'py, PyArrayDescr>>,
    shape: Option<Vec<Option<Size>>>,
}

fn describe(py: Python<'_>, ports: Vec<Port>) -> PyResult<Vec<PortFields<'_>>> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => Some(Size::Fixed(*size)),
        Dim::Symbol(name) => Some(Size::Symbol(name.to_string())),
        _ => None,
    };
    let fields = ports.iter().map(|port| {
        Ok(PortFields {
            name: port.name().into(),
            dtype: port
                .dtype()
                .map(|dtype| arrays::descr_of(py, dtype))
                .transpose()?,
            shape: port.dims().map(|dims| dims.iter().map(size).collect()),
        })
    });
    fields.collect()
}

#[pymethods]
impl Program {
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<PortFields<'py>>> {
        describe(py, self.0.inputs())
    }

    fn optional_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<PortFields<'py>>> {
        describe(py, self.0.optional_inputs())
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<PortFields<'py>>> {
        describe(py, self.0.outputs())
    }

    fn metadata(&self) -> Vec<(&str, &str)> {
        self.0.metadata().collect()
    }

    /// The header of the ONNX file, under the names of ONNX Runtime's `ModelMetadata`.
    fn header<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (header, fields) = (self.0.header(), PyDict::new(py));
        fields.set_item("producer_name", &header.producer_name)?;
        fields.set_item("domain", &header.domain)?;
        fields.set_item("version", header.version)?;
        fields.set_item("description", &header.description)?;
        fields.set_item("graph_name", &header.graph_name)?;
        fields.set_item("graph_description", &header.graph_description)?;
        fields.set_item("custom_metadata_map", &header.properties)?;
        Ok(fields)
    }

    fn with_supplied(&self, names: Vec<String>) -> PyResult<Self> {
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        self.0.with_supplied(&names).map(Self).map_err(raise)
    }

    fn with_parameter(&self, name: &str, value: Array<'_>) -> PyResult<Self> {
        let mut program = self.0.clone();
        program
            .set_parameter(name, &Readable::new(value)?.view()?)
            .map_err(raise)?;
        Ok(Self(program))
    }
}
