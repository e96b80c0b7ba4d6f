//! A plugin that tells a model exactly what changed: between two texts, or in one that it tracks.

mod edits;
mod unified;

use meshlite::{Call, Error, Json, Need, Output, Plugin, Result, Tool, Type};

meshlite::export!(plugin);

const CONTEXT: &str = "unchanged lines to show around each change; 3 by default";

fn plugin() -> Plugin {
    Plugin::new()
        .tool(
            Tool::new("compare", "Show how two texts differ, as a unified diff", compare)
                .required("old", Type::String, "the earlier text")
                .required("new", Type::String, "the later text")
                .optional("context", Type::Integer, CONTEXT)
                .read_only(),
        )
        .tool(
            Tool::new("track", "Remember a text under a name, and show how it changed since the last time", track)
                .required("name", Type::String, "what the text is, such as a URL or a path")
                .required("text", Type::String, "how it reads now")
                .optional("context", Type::Integer, CONTEXT),
        )
        .need(Need::State)
}

fn compare(_: &Call, args: &Json) -> Result<Output> {
    report(args.str("old")?, args.str("new")?, args)
}

fn track(call: &Call, args: &Json) -> Result<Output> {
    let (name, text) = (args.str("name")?, args.str("text")?);
    let last = call.state().get(name)?;
    call.state().put(name, text)?;
    match last {
        Some(last) => report(&String::from_utf8(last)?, text, args),
        None => Ok(format!("Now tracking {name}.").into()),
    }
}

fn report(old: &str, new: &str, args: &Json) -> Result<Output> {
    let context = args["context"].as_i64().unwrap_or(3);
    let context = u16::try_from(context).map_err(|_| Error::new("\"context\" must be from 0 to 65535"))?;
    if old == new {
        return Ok("No changes.".into());
    }
    Ok(unified::diff(old, new, context.into()).into())
}

#[test]
fn compares_with_the_context_asked_for() {
    let output = plugin().call("compare", r#"{"old":"a\nb\nc\n","new":"a\nB\nc\n","context":0}"#);
    assert_eq!(output, Ok("--- old\n+++ new\n@@ -2,1 +2,1 @@\n-b\n+B\n".into()));
}
