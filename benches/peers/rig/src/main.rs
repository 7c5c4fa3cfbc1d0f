//! The benchmark's conversations on Rig. Arguments: the message, how many times, and how many at once.

use std::sync::Arc;

use futures::StreamExt;
use rig::agent::MultiTurnStreamItem;
use rig::prelude::*;
use rig::providers::openai::OpenAI;
use rig::tool::{Tool, ToolContext};
use serde_json::{Value, json};

struct Lookup;

impl Tool for Lookup {
    const NAME: &'static str = "lookup";
    type Args = Value;
    type Output = String;
    type Error = std::io::Error;

    fn description(&self) -> String {
        "Look a key up.".into()
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]})
    }

    async fn call(&self, _: &mut ToolContext, args: Value) -> Result<String, Self::Error> {
        Ok(format!("{} {}END_OF_RESULT", args["key"].as_str().unwrap(), "x".repeat(2000)))
    }
}

#[tokio::main]
async fn main() {
    let [message, count, jobs] = [1, 2, 3].map(|index| std::env::args().nth(index).unwrap());
    let model = OpenAI::from_env().unwrap().chat("m");
    let agent = Arc::new(AgentBuilder::new(model).preamble("You are a worker.").tool(Lookup).build());
    let conversation = |_| {
        let (agent, message) = (agent.clone(), message.clone());
        tokio::spawn(async move {
            let mut stream = agent.prompt(message).max_turns(10_000).stream();
            while let Some(item) = stream.next().await {
                if let MultiTurnStreamItem::FinalResponse(response) = item.unwrap() {
                    println!("{}", response.output());
                }
            }
        })
    };
    let all = futures::stream::iter(0..count.parse::<usize>().unwrap()).map(conversation);
    all.buffer_unordered(jobs.parse().unwrap()).for_each(async |ended| ended.unwrap()).await;
}
