//! Uses all of the Rust kit, and reports what it saw as ../c does.

use meshlite::{object, Call, Error, Json, Need, Output, Plugin, Request, Result, Tool, Type};
use std::time::Duration;

meshlite::export!(plugin);

fn plugin() -> Plugin {
    Plugin::new()
        .tool(
            Tool::new("echo", "Say \"it\" back", echo)
                .required("text", Type::String, "")
                .optional("whole", Type::Integer, "")
                .optional("real", Type::Number, "")
                .optional("flags", Type::ArrayOf(&Type::Boolean), ""),
        )
        .tool(Tool::raw("raw", "", object! { "type": "object" }, |_, args| Ok(Output::RawResult(args.to_vec()))))
        .tool(Tool::new("state", "", state))
        .tool(Tool::new("undo", "", undo))
        .tool(Tool::new("reach", "", reach))
        .tool(Tool::new("ask", "", ask))
        .tool(Tool::new("refused", "", |call, _| {
            Ok(format!("{}", call.state().commit().is_err_and(|e| e.not_run)).into())
        }))
        .tool(Tool::new("crash", "", |_, _| panic!("last words")))
        .prompt("brief", "", &["topic"], |_, args| Ok(format!("Explain {}", args.str("topic")?)))
        .resource("probe://about", "about", "text/plain", |_| Ok("A probe".into()))
        .instructions("Probe it")
        .need(Need::Host("api.example.com"))
}

fn echo(_: &Call, args: &Json) -> Result<Output> {
    let flags = args["flags"].as_array().unwrap_or_default().iter().filter(|flag| flag.as_bool() == Some(true));
    Ok(object! { "text": args.str("text")?, "whole": args.i64("whole")?, "real": args.f64("real")?, "set": flags.count() }.into())
}

fn text(value: Option<Vec<u8>>) -> String {
    value.map_or("absent".into(), |value| format!("<{}>", String::from_utf8_lossy(&value)))
}

fn state(call: &Call, _: &Json) -> Result<Output> {
    let (state, cache) = (call.state(), call.cache());
    for (key, value) in [("a/1", "one"), ("a/2", "two"), ("a/3", ""), ("a/4", "four"), ("b", "other")] {
        state.put(key, value)?;
    }
    state.delete("a/2")?;
    state.commit()?;
    cache.put("kept", "here", Some(Duration::from_secs(3600)))?;
    cache.put("gone", "here", None)?;
    cache.delete("gone")?;
    let mut seen = [state.get("a/2")?, state.get("a/3")?, state.get("undone")?, cache.get("kept")?, cache.get("gone")?]
        .map(text)
        .to_vec();
    for (key, value) in state.scan("a/", "a/1", 5)? {
        seen.push(format!("{}={}", String::from_utf8(key)?, text(Some(value))));
    }
    Ok(seen.join(" ").into())
}

fn undo(call: &Call, _: &Json) -> Result<Output> {
    call.state().put("undone", "1")?;
    Err(Error::new("changed my mind"))
}

fn reach(call: &Call, _: &Json) -> Result<Output> {
    let (url, key) = (call.config("url").unwrap_or_default(), call.secret("key")?);
    let response = call.http(Request { method: "PUT", url: &url, headers: &[("X-Key", &key)], body: b"body" })?;
    let (name, value) = response.headers.last().ok_or_else(|| Error::new("no headers"))?;
    let (address, _) = &call.tools()?[0];
    let sum = call.call_tool(address, &object! { "a": 2, "b": 3 })?.structured.i64("sum")?;
    let caller = call.caller()?;
    call.progress(1.0, 2.0, "half");
    call.log("warning", "logged by the probe");
    let (status, body, in_time) =
        (response.status, String::from_utf8(response.body.clone())?, !caller.time_left.is_zero());
    Ok(format!("{status} {body} {name}={value} {address}={sum} {} {} {in_time}", caller.identity, caller.groups[0])
        .into())
}

fn ask(call: &Call, _: &Json) -> Result<Output> {
    let (user, model) = (call.ask_user("Name?")?.unwrap_or_default(), call.ask_model("Hi", "Be brief", 7)?);
    Ok(format!("{user} {model} {}", call.ask("roots/list", &Json::Null)?["roots"]).into())
}
