// The agent on the JS SDK, with its 0.3 compatibility layer on.

import { randomUUID, webcrypto } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { AgentCard, Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { LegacyA2AService, legacyGrpcService } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";

// The SDK needs this global, which the Node 18 of Debian 12 lacks.
globalThis.crypto ??= webcrypto;

// By task: what ends it when it is canceled.
const cancelers = new Map();

async function execute({ taskId, contextId, task, userMessage }, bus) {
  const become = (state, message) => {
    const status = { state: `TASK_STATE_${state}`, message };
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
  };
  const emit = (part, flags) => {
    const event = { taskId, contextId, artifact: { artifactId: "result", parts: [part] }, ...flags };
    bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(event)));
  };
  const [{ text }, file] = userMessage.parts.map(Part.toJSON);
  const [command, ...words] = text.split(" ");
  const fresh = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
  bus.publish(AgentEvent.task({ ...task, ...fresh, history: task?.history ?? [userMessage] }));
  become("WORKING");
  if (task) {
    emit({ text: `Hello, ${text}` });
  } else if (command === "echo") {
    emit({ text: words.join(" ") });
  } else if (command === "count") {
    const [count, pause] = words.map(Number);
    for (let n = 0; n < count; n++) {
      emit({ text: `${n},` }, { append: n > 0, lastChunk: n === count - 1 });
      await sleep(pause);
    }
  } else if (command === "ask") {
    cancelers.set(taskId, () => become("CANCELED"));
    const parts = [{ text: "Who is there?" }];
    return become("INPUT_REQUIRED", { messageId: randomUUID(), role: "ROLE_AGENT", parts });
  } else if (command === "hex") {
    emit({ text: Buffer.from(file.raw, "base64").toString("hex") });
  } else if (command === "bytes") {
    const raw = Buffer.from([...Array(256).keys()]).toString("base64");
    emit({ raw, filename: "é.png", mediaType: "image/png" });
  } else if (command === "mirror") {
    emit(file);
  } else if (command === "wait") {
    await new Promise((resolve) => cancelers.set(taskId, resolve));
    return become("CANCELED");
  }
  become("COMPLETED");
}

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const origin = `http://127.0.0.1:${listener.address().port}`;
const server = new grpc.Server();
const port = await promisify(server.bindAsync).call(server, "127.0.0.1:0", grpc.ServerCredentials.createInsecure());

const urls = { JSONRPC: `${origin}/rpc`, "HTTP+JSON": `${origin}/rest`, GRPC: `127.0.0.1:${port}` };
const card = AgentCard.fromJSON({
  name: "JS SDK",
  description: "Does what the first word says",
  version: "1",
  supportedInterfaces: ["1.0", "0.3"].flatMap((protocolVersion) =>
    Object.entries(urls).map(([protocolBinding, url]) => ({ url, protocolBinding, protocolVersion })),
  ),
  capabilities: { streaming: true },
  defaultInputModes: ["*/*"],
  defaultOutputModes: ["*/*"],
  skills: [{ id: "obey", name: "Obey", description: "Obeys", tags: ["test"] }],
});
const executor = { execute, cancelTask: async (taskId) => cancelers.get(taskId)?.() };
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const legacyCompat = { enabled: true };
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat };

app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }));
app.use("/rpc", jsonRpcHandler(options));
app.use("/rest", restHandler(options));
server.addService(A2AService, grpcService(options));
server.addService(LegacyA2AService, legacyGrpcService(options));
console.log(origin);
