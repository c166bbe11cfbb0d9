//! Counts work, and asks the caller now and then whether to stop.

use crate::StopReason;

const WORK_BETWEEN_QUESTIONS: u64 = 1 << 19;

#[derive(Clone)]
pub(crate) struct Budget<'a> {
    limit: u64,
    spent: u64,
    next_question: u64,
    interrupted: bool,
    stop: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl<'a> Budget<'a> {
    pub fn new(limit: u64, stop: Option<&'a (dyn Fn() -> bool + Sync)>) -> Self {
        Self {
            limit,
            spent: 0,
            next_question: 0,
            interrupted: false,
            stop,
        }
    }

    #[inline]
    pub fn spend(&mut self, work: usize) {
        self.spent = self.spent.saturating_add(work as u64);
    }

    #[inline]
    pub fn is_interrupted(&mut self) -> bool {
        if self.spent >= self.next_question && !self.interrupted {
            self.next_question = self.spent.saturating_add(WORK_BETWEEN_QUESTIONS);
            self.interrupted = self.stop.is_some_and(|stop| stop());
        }
        self.interrupted
    }

    #[inline]
    pub fn is_over(&mut self) -> bool {
        self.is_interrupted() || self.spent >= self.limit
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.spent)
    }

    /// Runs `task` with at most `work` of what is left.
    pub fn lend<T>(&mut self, work: u64, task: impl FnOnce(&mut Self) -> T) -> T {
        let limit = self.limit;
        self.limit = limit.min(self.spent.saturating_add(work));
        let result = task(self);
        self.limit = limit;
        result
    }

    pub fn reason(&self) -> StopReason {
        if self.interrupted {
            StopReason::Interrupted
        } else {
            StopReason::WorkLimit
        }
    }
}
