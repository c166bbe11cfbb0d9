//! `placewise explain`: why each region of a plan runs where it does.

use crate::arguments::ExplainArguments;
use crate::explain::{self, Account, page, screen};
use crate::failure::{Refuse, Result};
use crate::{files, model, report, terminal};

pub fn execute(
    ExplainArguments {
        plan: path,
        region,
        html,
    }: &ExplainArguments,
) -> Result<()> {
    files::check_destinations(&[path], &[html.as_deref()])?;
    let plan = model::read_plan(path)?;
    let accounts = report::stages(&plan)
        .into_iter()
        .map(Account::new)
        .collect::<Result<Vec<_>, _>>()
        .or_refuse(path)?;
    let report = match region {
        Some(name) => explain::region(&accounts, name).map_err(|failure| failure.in_file(path))?,
        None => screen::render(&accounts),
    };
    if let Some(destination) = html {
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        files::write_text(destination, &page::render(&title, &accounts))?;
    }
    terminal::print(&report)
}
