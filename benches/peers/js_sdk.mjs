// The benchmark's conversations on the OpenAI Agents SDK. Arguments: the message, how many times, how many at once.
import { Agent, run, setOpenAIAPI, setTracingDisabled, tool } from "@openai/agents";
import { z } from "zod";

setTracingDisabled(true);
setOpenAIAPI("chat_completions");
const [message, count, jobs] = process.argv.slice(2);

const lookup = tool({
  name: "lookup",
  description: "Look a key up.",
  parameters: z.object({ key: z.string() }),
  execute: async ({ key }) => `${key} ${"x".repeat(2000)}END_OF_RESULT`,
});

function firstAgent() {
  const agent = (name, instructions, more) => new Agent({ name, instructions, model: "m", ...more });
  if (message.includes("turns=")) return agent("Worker", "You are a worker.", { tools: [lookup] });
  const expert = agent("Expert", "You are the expert.", { tools: [lookup] });
  const ask = expert.asTool({ toolName: "expert", toolDescription: "Ask the expert.", onStream: () => {} });
  const refunds = agent("refunds", "You do refunds.", { tools: [lookup, ask] });
  return agent("Triage", "You are triage.", { handoffs: [refunds] });
}

const agent = firstAgent();
let left = Number(count);
async function work() {
  while (left-- > 0) {
    const result = await run(agent, message, { stream: true, maxTurns: 10000 });
    for await (const _ of result);
    await result.completed;
    console.log(result.finalOutput);
  }
}
await Promise.all(Array.from({ length: Number(jobs) }, work));
