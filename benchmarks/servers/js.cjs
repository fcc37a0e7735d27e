// The echo on the official JS SDK. Its arguments are a port, and the package.json that has the SDK.

process.env.NODE_ENV = "production";
// The SDK needs this global, which Node 18 lacks.
globalThis.crypto ??= require("node:crypto").webcrypto;

const [port, manifest] = process.argv.slice(2);
const installed = require("node:module").createRequire(manifest);
const { AgentCard, TaskState } = installed("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = installed("@a2a-js/sdk/server");
const { UserBuilder, agentCardHandler, jsonRpcHandler } = installed("@a2a-js/sdk/server/express");

// One event for the whole task is the cheapest way that the SDK offers.
async function execute({ taskId, contextId, userMessage }, bus) {
  const status = { state: TaskState.TASK_STATE_COMPLETED };
  const artifacts = [{ artifactId: "echo", parts: userMessage.parts }];
  bus.publish(AgentEvent.task({ id: taskId, contextId, status, artifacts, history: [userMessage] }));
  bus.finished();
}

const card = AgentCard.fromJSON({
  name: "Benchmark",
  description: "Echoes",
  version: "0.1.0",
  supportedInterfaces: [{ url: `http://127.0.0.1:${port}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: {},
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "echo", name: "echo", description: "echo", tags: ["echo"] }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), { execute, cancelTask: async () => {} });

const app = installed("express")().disable("etag").disable("x-powered-by");
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
app.use("/", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.listen(Number(port), "127.0.0.1").keepAliveTimeout = 75_000;
