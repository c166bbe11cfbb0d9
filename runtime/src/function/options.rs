//! What can be asked of one compiled program.

use std::sync::Arc;

use placewise_placement::Plan;

/// Options for [`Engine::compile_with`](crate::Engine::compile_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompileOptions {
    pub(super) outputs: Option<Vec<String>>,
    pub(super) pins: Vec<(String, String)>,
    pub(super) saved: Option<Arc<Plan>>,
}

impl CompileOptions {
    /// All outputs, placed by the planner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives these outputs or intermediate values, in this order, and leaves out the work that they do not need.
    pub fn outputs<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.outputs = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Runs the nodes whose names match a pattern on a device, or fails with the reason. In a pattern, `*` stands for
    /// any text and `?` for one character. Of several pins that match a node, the last counts.
    pub fn pin(mut self, pattern: &str, device: &str) -> Self {
        self.pins.push((pattern.into(), device.into()));
        self
    }

    /// Runs the candidates that a saved plan chose. The plan is checked now, and against the program's regions and
    /// this machine at each new set of shapes; a call that it does not fit is refused. If this release divides the
    /// program into other regions, each operator follows its saved device, with a warning.
    pub fn use_plan(mut self, plan: Plan) -> Self {
        self.saved = Some(Arc::new(plan));
        self
    }
}
