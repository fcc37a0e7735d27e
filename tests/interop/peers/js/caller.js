// The caller on the JS SDK.

import { createInterface } from "node:readline";

import { CancelTaskRequest, GetTaskRequest, SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

const PATIENCE = 20_000;
const TRANSPORTS = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory, GRPC: GrpcTransportFactory };

async function call({ url, binding, version, operation, request }) {
  const settings = { legacyCompat: { enabled: version === "0.3" } };
  const cardResolver = new DefaultAgentCardResolver(settings);
  const card = await cardResolver.resolve(url);
  // The client has no setting for the version, so it is shown no other.
  card.supportedInterfaces = card.supportedInterfaces.filter((each) => each.protocolVersion.startsWith(version));
  const factory = new ClientFactory({ transports: [new TRANSPORTS[binding](settings)], cardResolver });
  const client = await factory.createFromAgentCard(card);
  if (client.protocolVersion !== version) throw new Error(`the client chose ${client.protocolVersion}`);
  const options = { signal: AbortSignal.timeout(PATIENCE) };
  switch (operation) {
    case "SendMessage":
      return [{ task: Task.toJSON(await client.sendMessage(SendMessageRequest.fromJSON(request), options)) }];
    case "SendStreamingMessage":
      return collect(client.sendMessageStream(SendMessageRequest.fromJSON(request), options));
    case "GetTask":
      return [Task.toJSON(await client.getTask(GetTaskRequest.fromJSON(request), options))];
    case "CancelTask":
      return [Task.toJSON(await client.cancelTask(CancelTaskRequest.fromJSON(request), options))];
  }
  throw new Error(`no such operation: ${operation}`);
}

async function collect(stream) {
  const events = [];
  for await (const event of stream) events.push(StreamResponse.toJSON(event));
  return events;
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await call(JSON.parse(line)).then(
    (results) => ({ results }),
    (error) => ({ error: error.stack }),
  );
  console.log(JSON.stringify(reply));
}
