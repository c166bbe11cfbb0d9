//! Operators that only the embedder's own closures can run.

use std::fmt;
use std::sync::Arc;

use placewise_placement::{CandidateKind, Cost, Guard, Name};
use placewise_program::builder::ShapeFunction;
use placewise_program::graph::SourceId;
use placewise_program::region::Region;
use placewise_providers::contract::{Buffers, Executable, Fault, MemorySpace, Offer, Queue};

use super::{BoxError, DeviceOperands, Fact, FactRevision, HostOperands, OperandError, Operands};
use crate::devices::{DeviceSpec, standard_name};

/// Work that placewise cannot look into, such as arithmetic on complex or sparse values. It is a region of its own,
/// and its implementations are that region's candidates, planned beside all others.
///
/// ```
/// use placewise::{Cost, DType, Engine, Implementation, Operator, Program, TensorView};
///
/// let sort = Implementation::on_host("std_sort", |operands| {
///     let input = operands.input::<i64>(0)?;
///     let output = operands.output::<i64>(0)?;
///     output.copy_from_slice(input);
///     output.sort_unstable();
///     Ok(())
/// });
/// let sort = sort.with_cost(|operands| Cost::execution(20 * operands.input_shape(0)[0] as u64));
///
/// let mut builder = Program::builder();
/// let x = builder.input("x", DType::I64, &["n".into()])?;
/// let sorted = builder.apply(&Operator::new("Sort").with(sort), &[x], &[(DType::I64, &["n".into()])])?;
/// builder.output("sorted", sorted[0])?;
/// let outputs = Engine::cpu().compile(&builder.finish()?)?.run(&[TensorView::new(&[3i64, 1, 2], &[3])?.into()])?;
/// assert_eq!(outputs[0].as_slice::<i64>()?, [1, 2, 3]);
/// # Ok::<(), placewise::Error>(())
/// ```
#[derive(Clone)]
pub struct Operator {
    name: Arc<str>,
    implementations: Vec<Implementation>,
    shapes: Option<ShapeFunction>,
    gradient: Option<Arc<Self>>,
}

type HostCode = dyn Fn(&mut HostOperands<'_>) -> Result<(), BoxError> + Send + Sync;
type DeviceCode = dyn Fn(&DeviceOperands<'_>) -> Result<(), BoxError> + Send + Sync;
type Estimate<T> = Arc<dyn Fn(&Operands) -> T + Send + Sync>;

#[derive(Clone)]
enum Code {
    Host(Arc<HostCode>),
    Device(Arc<str>, Arc<DeviceCode>),
}

/// One way to run an [`Operator`]. Several threads may run it at once, and a call that falls back may run it again.
#[derive(Clone)]
pub struct Implementation {
    name: &'static str,
    code: Code,
    cost: Option<Estimate<Cost>>,
    guards: Vec<OperandGuard>,
    facts: Vec<FactRevision>,
}

/// A condition on the types and shapes that an implementation accepts.
#[derive(Clone)]
struct OperandGuard {
    condition: Arc<str>,
    holds: Estimate<bool>,
}

/// An implementation as an offer for one region on one device.
pub(crate) struct CustomOffer {
    pub offer: Offer,
    pub implementation: Implementation,
    pub cost: Cost,
    pub failed_guard: Option<Name>,
}

impl Operator {
    /// An operator with no implementation yet.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            implementations: Vec::new(),
            shapes: None,
            gradient: None,
        }
    }

    /// Adds an implementation, in place of any with the same name.
    #[must_use]
    pub fn with(mut self, implementation: Implementation) -> Self {
        self.implementations
            .retain(|known| known.name != implementation.name);
        self.implementations.push(implementation);
        self
    }

    /// Gives the results' shapes from the operands', so that a result may be declared with
    /// [unknown](crate::Dim::Unknown) sizes. It is asked once for each set of shapes, and its error is as an [`OperandError`].
    ///
    /// For a size that depends on data, give the most that it can be, and the true count as one more result. Then cut
    /// the first with [`slice_between`](crate::ProgramBuilder::slice_between).
    #[must_use]
    pub fn with_shapes(
        mut self,
        shapes: impl Fn(&[&[usize]]) -> Result<Vec<Vec<usize>>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let refused = |cause| OperandError::new(cause).into();
        self.shapes = Some(Arc::new(move |operands| shapes(operands).map_err(refused)));
        self
    }

    /// Gives it a [gradient](crate::ProgramBuilder::gradients). That operator takes this one's operands, its results, and
    /// the gradient of each result that is a float. It gives the gradient of each operand that is a float.
    #[must_use]
    pub fn with_gradient(mut self, gradient: Self) -> Self {
        self.gradient = Some(Arc::new(gradient));
        self
    }

    pub(crate) fn shape_function(&self) -> Option<ShapeFunction> {
        self.shapes.clone()
    }

    pub(crate) fn gradient(&self) -> Option<&Self> {
        self.gradient.as_deref()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn facts(&self) -> impl Iterator<Item = &Fact> {
        let assumed = self
            .implementations
            .iter()
            .flat_map(|implementation| &implementation.facts);
        assumed.map(|assumed| &assumed.fact)
    }

    /// Its implementations for a device. `facts` has the revisions that the plan is made for, which another thread
    /// may have moved since.
    pub(crate) fn offers(
        &self,
        device: &DeviceSpec,
        region: &Region,
        facts: &[FactRevision],
    ) -> Vec<CustomOffer> {
        let operands = Operands::of(region);
        let mut offers = Vec::new();
        for implementation in &self.implementations {
            let (kind, memory) = match &implementation.code {
                Code::Host(_) if device.is_host() => (CandidateKind::GenericNativeCpu, MemorySpace::Host),
                Code::Device(name, _) if device.has_own_memory() && device.answers_to(name) => {
                    (CandidateKind::ProviderOperation, MemorySpace::Device)
                }
                _ => continue,
            };
            let cost = match &implementation.cost {
                Some(cost) => cost(&operands),
                None => Cost::execution(100 + region.boundary_bytes() as u64 / 4),
            };
            offers.push(CustomOffer {
                offer: Offer::new(implementation.name, kind, memory, []),
                implementation: implementation.clone(),
                cost,
                failed_guard: implementation.failed_guard(&operands, facts),
            });
        }
        offers
    }
}

impl Implementation {
    /// Code that runs on the calling thread. The name is 1 to 128 bytes, and shows in plans.
    pub fn on_host(
        name: &'static str,
        run: impl Fn(&mut HostOperands<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, Code::Host(Arc::new(run)))
    }

    /// Code that queues work on a device, such as `cuda` or `cuda:1`, whose memory holds the operands.
    pub fn on_device(
        name: &'static str,
        device: &str,
        run: impl Fn(&DeviceOperands<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, Code::Device(standard_name(device).into(), Arc::new(run)))
    }

    fn new(name: &'static str, code: Code) -> Self {
        Self {
            name,
            code,
            cost: None,
            guards: Vec::new(),
            facts: Vec::new(),
        }
    }

    /// Says what one run costs, without copies between memories. Timed calls correct it. The default is a guess from
    /// the operands' bytes.
    #[must_use]
    pub fn with_cost(mut self, cost: impl Fn(&Operands) -> Cost + Send + Sync + 'static) -> Self {
        self.cost = Some(Arc::new(cost));
        self
    }

    /// Limits it to the types and shapes that `holds` accepts. It is asked once for each set of them, and `condition`
    /// says in plans what was not so.
    #[must_use]
    pub fn with_guard(
        mut self,
        condition: &str,
        holds: impl Fn(&Operands) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.guards.push(OperandGuard {
            condition: condition.into(),
            holds: Arc::new(holds),
        });
        self
    }

    /// Limits it to calls that start while a fact is at the revision that it has now.
    #[must_use]
    pub fn assuming(mut self, fact: &Fact) -> Self {
        self.facts.push(FactRevision::now(fact));
        self
    }

    fn failed_guard(&self, operands: &Operands, facts: &[FactRevision]) -> Option<Name> {
        if let Some(guard) = self.guards.iter().find(|guard| !(guard.holds)(operands)) {
            return Some(format!("a guard failed: {}", guard.condition).into());
        }
        let is_stale = |assumed: &&FactRevision| facts.iter().any(|known| known.contradicts(assumed));
        self.facts
            .iter()
            .find(is_stale)
            .map(|assumed| assumed.describe_change().into())
    }

    pub(crate) fn fact_guards(&self) -> impl Iterator<Item = Guard> {
        self.facts.iter().map(FactRevision::guard)
    }

    /// `node` names the region in errors.
    pub(crate) fn prepare(&self, region: &Region, node: Arc<str>) -> Box<dyn Executable> {
        Box::new(CustomKernel {
            name: self.name,
            node,
            source: region.graph[region.nodes[0]].source,
            code: self.code.clone(),
            shapes: Operands::of(region),
        })
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Operator"))
            .field("name", &self.name)
            .field("implementations", &self.implementations)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Implementation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Implementation").field(&self.name).finish()
    }
}

struct CustomKernel {
    name: &'static str,
    node: Arc<str>,
    source: SourceId,
    code: Code,
    shapes: Operands,
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for CustomKernel {
    unsafe fn run(&self, _queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let outcome = match &self.code {
            // SAFETY: the caller's promise, and this code's offer reads and writes the host's memory.
            Code::Host(run) => run(&mut unsafe { HostOperands::new(&self.shapes, buffers) }),
            Code::Device(_, run) => run(&DeviceOperands {
                shapes: &self.shapes,
                buffers,
            }),
        };
        outcome.map_err(|cause| match cause.downcast::<OperandError>() {
            Ok(refusal) => Fault::Program {
                operator: self.source,
                cause: *refusal,
            },
            Err(cause) => Fault::Failed(format!("{} failed at node {:?}: {cause}", self.name, self.node)),
        })
    }
}
