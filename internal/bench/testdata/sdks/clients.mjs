// Calls the APIs with their own SDKs, all at once, and fails if a call is lost.
// The SDKs' retries are off, so a refusal that gets past the proxy is an error.
//
//   node clients.mjs CALLS ITEMS STRIPE_URL
import assert from "node:assert/strict";
import Anthropic from "@anthropic-ai/sdk";
import { Octokit } from "@octokit/rest";
import OpenAI from "openai";
import Stripe from "stripe";

const [calls, items] = process.argv.slice(2, 4).map(Number);
const stripeURL = new URL(process.argv[4]);
const { OPENAI_BASE_URL, ANTHROPIC_BASE_URL, GITHUB_API_URL } = process.env;
for (const url of [OPENAI_BASE_URL, ANTHROPIC_BASE_URL, GITHUB_API_URL, stripeURL]) {
  assert.equal(new URL(url).hostname, "127.0.0.1"); // without a base URL, an SDK calls the real API
}

const key = "sk_test_team";
const openai = new OpenAI({ apiKey: key, maxRetries: 0 });
const anthropic = new Anthropic({ apiKey: key, maxRetries: 0 });
const github = new Octokit({ auth: key, baseUrl: GITHUB_API_URL });
const stripe = new Stripe(key, { host: stripeURL.hostname, port: stripeURL.port, protocol: "http", maxNetworkRetries: 0, telemetry: false });

const chat = (content) => ({ model: "m", max_tokens: 8, messages: [{ role: "user", content }] });
const each = (call) => Array.from({ length: calls }, (_, i) => call(i));
const numbers = Array.from({ length: items }, (_, i) => i);

async function streamed() {
  let text = "";
  for await (const chunk of await openai.chat.completions.create({ ...chat("hi"), stream: true })) {
    text += chunk.choices[0]?.delta.content ?? "";
  }
  assert.ok(text);
}

async function issues() {
  const pages = github.paginate.iterator(github.issues.listForRepo, { owner: "o", repo: "r", per_page: 10 });
  const all = [];
  for await (const page of pages) {
    assert.ok(page.url.startsWith(GITHUB_API_URL), `${page.url} bypassed the proxy`);
    all.push(...page.data.map((issue) => issue.number));
  }
  assert.deepEqual(all, numbers);
}

async function customers() {
  const all = await stripe.customers.list({ limit: 10 }).autoPagingToArray({ limit: 10000 });
  assert.deepEqual(all.map((customer) => Number(customer.id)), numbers);
}

await Promise.all([
  ...each(async (i) => assert.ok((await openai.chat.completions.create(chat("x".repeat(i ? 10 : 400_000)))).choices[0].message.content)),
  ...each(async () => assert.ok((await anthropic.messages.create(chat("hi"))).content[0].text)),
  ...each(async (i) => assert.ok((await stripe.customers.create({ name: `c${i}` })).id)),
  ...each(async () => assert.equal((await github.repos.get({ owner: "o", repo: "r" })).data.name, "r")),
  streamed(),
  issues(),
  customers(),
]);

// The proxy's own refusal must read as the API's would.
await assert.rejects(openai.chat.completions.create(chat("hi"), { headers: { "Throttle-Priority": "urgent" } }), {
  status: 400,
  code: "bad_header",
});
