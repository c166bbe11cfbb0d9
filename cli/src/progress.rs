//! A progress bar on standard error, if that is a terminal and the command has taken a second.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::terminal;
use crate::text::inert;

const DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

struct Task {
    bar: ProgressBar,
    /// When it began, if its bar follows the clock.
    timed_from: Option<Instant>,
}

static TASK: Mutex<Option<Task>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<Task>> {
    TASK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Names work whose length is not known.
pub fn working(task: &str) {
    show(task, None, None);
}

/// Names work that takes this long.
pub fn working_for(task: &str, duration: Duration) {
    show(task, Some([0, duration.as_millis() as u64]), Some(Instant::now()));
}

/// Says how far work has come. A log gets one line, at the start.
pub fn counted(task: &str, done: usize, total: usize) {
    if done == 0 && !io::stderr().is_terminal() {
        terminal::note(task);
    }
    show(task, Some([done as u64, total as u64]), None);
}

/// Takes the bar off the screen while something else is written.
pub fn hidden<T>(write: impl FnOnce() -> T) -> T {
    match &*current() {
        Some(task) => task.bar.suspend(write),
        None => write(),
    }
}

pub fn clear() {
    if let Some(task) = current().take() {
        task.bar.finish_and_clear();
    }
}

fn show(name: &str, done_of_total: Option<[u64; 2]>, timed_from: Option<Instant>) {
    if !io::stderr().is_terminal() {
        return;
    }
    let mut current = current();
    let task = current.get_or_insert_with(|| {
        std::thread::spawn(redraw);
        Task {
            bar: ProgressBar::hidden(),
            timed_from,
        }
    });
    task.timed_from = timed_from;
    let template = match done_of_total {
        Some([done, total]) => {
            task.bar.set_length(total);
            task.bar.set_position(done);
            "{msg} [{bar:30}] {elapsed}"
        }
        None => "{msg} {spinner} {elapsed}",
    };
    task.bar
        .set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
    task.bar.set_message(inert(name).into_owned());
}

fn redraw() {
    std::thread::sleep(DELAY);
    loop {
        match &*current() {
            Some(Task { bar, timed_from }) => {
                if bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                if let Some(began) = timed_from {
                    bar.set_position(began.elapsed().as_millis() as u64);
                }
                bar.tick();
            }
            None => return,
        }
        std::thread::sleep(TICK);
    }
}
