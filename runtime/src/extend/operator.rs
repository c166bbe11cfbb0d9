//! Operators that only the embedder's own closures can run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use placewise_placement::{CandidateKind, Cost, Guard, Name};
use placewise_program::region::Region;
use placewise_providers::contract::{Buffers, Executable, Fault, MemorySpace, Offer, Queue};

use super::{BoxError, DeviceOperands, HostOperands, Operands};
use crate::engine::{HOST, Site, standard_name};
use crate::planning::{Task, Way};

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
#[derive(Clone, Debug)]
pub struct Operator {
    name: Arc<str>,
    implementations: Vec<Implementation>,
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
    guards: Vec<(Arc<str>, Estimate<bool>)>,
    facts: Vec<(Fact, u64)>,
}

/// Something that the embedder knows and placewise does not, such as that a function has not been redefined. Code that
/// [assumes](Implementation::assuming) it runs only until it changes. Clones are the same fact.
#[derive(Clone, Debug)]
pub struct Fact(Arc<(String, u64, AtomicU64)>);

impl Fact {
    /// A fact at revision 0, with a name for explanations.
    pub fn new(name: impl Into<String>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new((
            name.into(),
            NEXT_ID.fetch_add(1, Ordering::Relaxed),
            AtomicU64::new(0),
        )))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.0
    }

    /// Its revision now.
    pub fn revision(&self) -> u64 {
        self.0.2.load(Ordering::Acquire)
    }

    /// Moves it to a revision, new or old. Calls that start later pick the plans that were made for that one.
    pub fn set_revision(&self, revision: u64) {
        self.0.2.store(revision, Ordering::Release);
    }
}

impl Operator {
    /// An operator with no implementation yet.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            implementations: Vec::new(),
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

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.implementations
            .iter()
            .flat_map(|implementation| &implementation.facts)
            .map(|(fact, _)| fact)
    }

    /// Appends its ways to run on a site.
    pub(crate) fn offer(
        &self,
        site: &Site,
        task: &Task,
        index: usize,
        ways: &mut Vec<Way>,
    ) -> Result<(), Name> {
        let region = &task.regions[index];
        let (operands, known) = (Operands::of(region), ways.len());
        for own in &self.implementations {
            let (kind, memory) = match &own.code {
                Code::Host(_) if site.index == HOST => (CandidateKind::GenericNativeCpu, MemorySpace::Host),
                Code::Device(device, _) if site.memory != HOST && site.answers_to(device) => {
                    (CandidateKind::ProviderOperation, MemorySpace::Device)
                }
                _ => continue,
            };
            let guess = || Cost::execution(100 + region.boundary_bytes() as u64 / 4);
            let cost = own.cost.as_ref().map_or_else(guess, |cost| cost(&operands));
            let (offer, ruled_out) = (
                Offer::new(own.name, kind, memory, []),
                own.failed_guard(&operands, &task.facts),
            );
            ways.push(Way {
                joining: Default::default(),
                site: site.index,
                region: index,
                offer,
                own: Some(own.clone()),
                cost,
                ruled_out,
            });
        }
        if ways.len() > known {
            Ok(())
        } else {
            Err(format!("{} has no implementation for it", self.name).into())
        }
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
        self.guards.push((condition.into(), Arc::new(holds)));
        self
    }

    /// Limits it to calls that start while a fact is at the revision that it has now.
    #[must_use]
    pub fn assuming(mut self, fact: &Fact) -> Self {
        self.facts.push((fact.clone(), fact.revision()));
        self
    }

    /// `facts` has the revisions that the plan is filed under, which another thread may have moved since.
    fn failed_guard(&self, operands: &Operands, facts: &[(Fact, u64)]) -> Option<Name> {
        let unmet = self.guards.iter().find(|(_, holds)| !holds(operands));
        let is_stale = |(fact, assumed): &&(Fact, u64)| {
            facts
                .iter()
                .any(|(known, revision)| Arc::ptr_eq(&known.0, &fact.0) && revision != assumed)
        };
        let changed = || self.facts.iter().find(is_stale);
        let reason = unmet.map(|(condition, _)| format!("a guard failed: {condition}"));
        reason
            .or_else(|| changed().map(|(fact, _)| format!("the fact {:?} has changed", fact.name())))
            .map(Name::from)
    }

    pub(crate) fn assumed_facts(&self) -> impl Iterator<Item = Guard> {
        self.facts.iter().map(|(fact, revision)| Guard::Fact {
            id: fact.0.1,
            revision: *revision,
        })
    }

    pub(crate) fn prepare(&self, region: &Region) -> Box<dyn Executable> {
        let node = crate::planning::region_name(region);
        Box::new(Bound {
            name: self.name,
            node,
            code: self.code.clone(),
            shapes: Operands::of(region),
        })
    }
}

impl fmt::Debug for Implementation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Implementation").field(&self.name).finish()
    }
}

struct Bound {
    name: &'static str,
    node: Arc<str>,
    code: Code,
    shapes: Operands,
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Bound {
    unsafe fn run(&self, _queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let outcome = match &self.code {
            // SAFETY: the caller's promise, and this code's offer reads and writes the host's memory.
            Code::Host(run) => run(&mut unsafe { HostOperands::new(&self.shapes, buffers) }),
            Code::Device(_, run) => run(&DeviceOperands {
                shapes: &self.shapes,
                buffers,
            }),
        };
        outcome
            .map_err(|cause| Fault::Failed(format!("{} failed at node {:?}: {cause}", self.name, self.node)))
    }
}
