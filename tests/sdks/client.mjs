// Makes one call with npm's openai client, and prints what an application would see. against_llama.py runs it.
import OpenAI from "openai";
import { makeParseableResponseFormat } from "openai/lib/parser";

const [way, baseURL, json] = process.argv.slice(2);
const completions = new OpenAI({ baseURL, apiKey: "none", maxRetries: 0 }).chat.completions;
const request = JSON.parse(json);
if (request.response_format) {
  // As zodResponseFormat does, so that the helpers parse the reply.
  request.response_format = makeParseableResponseFormat(request.response_format, JSON.parse);
}

function saidIn(message) {
  const calls = message.tool_calls ?? [];
  return (message.content ?? "") + calls.map((call) => call.function.arguments ?? "").join("");
}

function seenIn({ choices: [choice], demur }) {
  return { said: saidIn(choice.message), finish: choice.finish_reason, demur };
}

async function streamed() {
  const seen = { said: "" };
  for await (const chunk of await completions.create({ ...request, stream: true })) {
    seen.said += saidIn(chunk.choices[0].delta);
    seen.finish = chunk.choices[0].finish_reason;
    seen.demur = chunk.demur;
  }
  return seen;
}

const ways = {
  whole: async () => seenIn(await completions.create(request)),
  streamed,
  "parse()": async () => seenIn(await completions.parse(request)),
  "stream()": async () => seenIn(await completions.stream(request).finalChatCompletion()),
};
const seen = await ways[way]().catch((error) => ({ raised: error.constructor.name }));
console.log(JSON.stringify(seen));
