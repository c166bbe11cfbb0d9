//! `placewise explain`: why each region of a plan runs where it does.

use placewise::Explanation;

use crate::arguments::ExplainArguments;
use crate::failure::{Refuse, Result};
use crate::{files, model, terminal};

pub fn execute(
    ExplainArguments {
        plan: path,
        region,
        html,
    }: &ExplainArguments,
) -> Result<()> {
    files::check_destinations(&[path], &[html.as_deref()])?;
    let plan = model::read_plan(path)?;
    let explanation = Explanation::new(&plan).or_refuse(path)?;
    let report = match region {
        Some(name) => explanation.region(name).or_refuse(path)?,
        None => explanation.text(),
    };
    if let Some(destination) = html {
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        files::write_text(destination, &explanation.html(&title))?;
    }
    terminal::print(&report)
}
