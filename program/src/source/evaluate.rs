//! Runs a program through all its stages on the reference evaluator: the oracle for the runtime.

use super::{Cursor, End, InputError, InputLayout, Loop, LowerError, Place, Program, Stage};
use crate::ProgramError;
use crate::graph::Source;
use crate::reference::evaluate_graph;
use crate::tensor::{Scalar, Tensor};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvaluateError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Lower(#[from] LowerError),
    #[error("{} `{}`: {cause}", .operator.operator, .operator.name)]
    Run { operator: Source, cause: ProgramError },
    #[error(transparent)]
    Other(#[from] ProgramError),
}

impl Program {
    /// The outputs for these inputs, one primitive at a time.
    pub fn evaluate(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, EvaluateError> {
        self.check_inputs(&layouts(inputs))?;
        run(self, inputs.to_vec())
    }
}

fn layouts(tensors: &[Tensor]) -> Vec<InputLayout> {
    tensors
        .iter()
        .map(|tensor| InputLayout::dense(tensor.dtype(), tensor.shape()))
        .collect()
}

fn run(program: &Program, mut arguments: Vec<Tensor>) -> Result<Vec<Tensor>, EvaluateError> {
    let mut cursor = Cursor::default();
    loop {
        let mut read = |argument: usize| Ok::<_, LowerError>(arguments[argument].clone());
        let stage = program.lower(&cursor, &layouts(&arguments), &mut read)?;
        let outputs = run_graph(&stage, &arguments)?;
        let fetch = |place: &Place| match place {
            Place::Output(position) => outputs[*position].clone(),
            Place::Argument(position) => arguments[*position].clone(),
            Place::Constant(tensor) => tensor.clone(),
        };
        let mut results: Vec<_> = stage.results.iter().map(fetch).collect();
        cursor = match stage.end {
            End::Finished => return Ok(results),
            End::Continue(next) => next,
            End::Loop(repeat) => {
                results.extend(run_loop(&repeat, &fetch)?);
                repeat.next
            }
            End::Host(call) => {
                results.extend(call.run(&call.inputs.iter().map(fetch).collect::<Vec<_>>())?);
                call.next
            }
            End::Foreign(call) => {
                return Err(
                    ProgramError::invalid(format!("the reference lacks {}", call.operator.name())).into(),
                );
            }
        };
        arguments = results;
    }
}

fn run_graph(Stage { graph, .. }: &Stage, arguments: &[Tensor]) -> Result<Vec<Tensor>, EvaluateError> {
    let buffers: Vec<_> = arguments.iter().map(Tensor::bytes).collect();
    let outputs = evaluate_graph(graph, &buffers).map_err(|error| EvaluateError::Run {
        operator: graph[graph[error.node].source].clone(),
        cause: error.cause,
    })?;
    let reshape = |(tensor, shape): (&Tensor, &crate::tensor::Shape)| {
        Tensor::build(tensor.dtype(), shape, |bytes| {
            bytes.copy_from_slice(tensor.bytes());
            Ok(())
        })
    };
    outputs.iter().zip(&graph.output_shapes).map(reshape).collect()
}

fn run_loop(repeat: &Loop, fetch: &dyn Fn(&Place) -> Tensor) -> Result<Vec<Tensor>, EvaluateError> {
    let trips = repeat
        .trips
        .as_ref()
        .map_or(i64::MAX, |place| fetch(place).get(0).to_i128() as i64);
    let mut goes_on = repeat
        .condition
        .as_ref()
        .is_none_or(|place| fetch(place).get(0).bits() != 0);
    let mut carried: Vec<_> = repeat.carried.iter().map(fetch).collect();
    let mut scans = vec![Vec::new(); repeat.empty_scans()?.len()];
    for trip in 0..trips {
        if !goes_on {
            break;
        }
        let counters = [Scalar::of(trip), Scalar::of(true)].map(Tensor::from_scalar);
        let inputs = counters
            .into_iter()
            .chain(carried)
            .chain(repeat.captured.iter().map(fetch));
        carried = run(&repeat.body, inputs.collect())?;
        let condition = carried.remove(0);
        goes_on = repeat.condition.is_none() || condition.scalars().any(|holds| holds.bits() != 0);
        for (rows, row) in scans.iter_mut().zip(carried.split_off(repeat.carried.len())) {
            rows.push(row);
        }
    }
    for (rows, empty) in scans.iter().zip(repeat.empty_scans()?) {
        carried.push(if rows.is_empty() { empty } else { stack(rows)? });
    }
    Ok(carried)
}

fn stack(rows: &[Tensor]) -> Result<Tensor, ProgramError> {
    let (dtype, shape) = (rows[0].dtype(), rows[0].shape());
    if rows
        .iter()
        .any(|row| (row.dtype(), row.shape()) != (dtype, shape))
    {
        return Err(ProgramError::invalid(
            "a loop's scan output changes its type or shape between trips",
        ));
    }
    Tensor::build(dtype, &[&[rows.len()], shape].concat(), |bytes| {
        bytes.copy_from_slice(&rows.iter().map(Tensor::bytes).collect::<Vec<_>>().concat());
        Ok(())
    })
}
