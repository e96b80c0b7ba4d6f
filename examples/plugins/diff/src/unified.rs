//! The unified format, as `patch` reads it.

use crate::edits::{self, Edit};
use std::ops::Range;

/// An edit, and how many lines of each text come before it.
struct Step {
    edit: Edit,
    old: usize,
    new: usize,
}

pub fn diff(old: &str, new: &str, context: usize) -> String {
    let old: Vec<&str> = old.split_inclusive('\n').collect();
    let new: Vec<&str> = new.split_inclusive('\n').collect();
    let steps = number(edits::between(&old, &new));
    let mut out = String::from("--- old\n+++ new\n");
    for hunk in hunks(&steps, context) {
        let hunk = &steps[hunk];
        out += &format!("@@ -{} +{} @@\n", span(hunk[0].old, hunk, Edit::Add), span(hunk[0].new, hunk, Edit::Remove));
        for step in hunk {
            let (sign, line) = match step.edit {
                Edit::Keep => (' ', old[step.old]),
                Edit::Remove => ('-', old[step.old]),
                Edit::Add => ('+', new[step.new]),
            };
            out.push(sign);
            out += line;
            if !line.ends_with('\n') {
                out += "\n\\ No newline at end of file\n";
            }
        }
    }
    out
}

fn number(edits: Vec<Edit>) -> Vec<Step> {
    let (mut old, mut new) = (0, 0);
    let step = |edit| {
        let step = Step { edit, old, new };
        old += usize::from(edit != Edit::Add);
        new += usize::from(edit != Edit::Remove);
        step
    };
    edits.into_iter().map(step).collect()
}

/// Returns the runs of steps to show: each change with its context, joined where they touch.
fn hunks(steps: &[Step], context: usize) -> Vec<Range<usize>> {
    let mut hunks: Vec<Range<usize>> = Vec::new();
    for change in (0..steps.len()).filter(|&i| steps[i].edit != Edit::Keep) {
        let shown = change.saturating_sub(context)..steps.len().min(change + context + 1);
        match hunks.last_mut() {
            Some(last) if shown.start <= last.end => last.end = shown.end,
            _ => hunks.push(shown),
        }
    }
    hunks
}

/// Describes one side of a hunk, which lacks the lines of the other side's edit.
fn span(before: usize, hunk: &[Step], lacks: Edit) -> String {
    let lines = hunk.iter().filter(|step| step.edit != lacks).count();
    format!("{},{lines}", before + usize::from(lines > 0))
}
