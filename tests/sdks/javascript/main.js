// Runs the commands of ../client.py with Dapr's JavaScript SDK, over the protocol that the argument names.
const readline = require("node:readline");
const { BinaryReader } = require("@bufbuild/protobuf/wire");
const { Code, ConnectError, createClient } = require("@connectrpc/connect");
const { createGrpcTransport } = require("@connectrpc/connect-node");
const { CommunicationProtocolEnum, DaprClient, StateConcurrencyEnum } = require("@dapr/dapr");
const { Dapr } = require("@dapr/dapr/proto/dapr/proto/runtime/v1/dapr_pb");

const overGrpc = process.argv[2] === "grpc";
const dapr = new DaprClient({
  communicationProtocol: overGrpc ? CommunicationProtocolEnum.GRPC : CommunicationProtocolEnum.HTTP,
  daprApiToken: process.env.DAPR_API_TOKEN,
  maxBodySizeMb: 16,
});
const cancellable = new Map();
const pingingStubs = new Map();

const asText = (data) => (data ? JSON.stringify(data) : null);

// Over HTTP, save and delete return their error.
function check({ error }) {
  if (error) throw error;
}

async function stubFor(port) {
  if (!port) return dapr.daprClient.getClient();
  if (!pingingStubs.has(port)) {
    const options = { baseUrl: `http://127.0.0.1:${port}`, pingIntervalMs: 10000, pingTimeoutMs: 8000 };
    pingingStubs.set(port, createClient(Dapr, createGrpcTransport(options)));
  }
  return pingingStubs.get(port);
}

const operations = {
  async save({ store, items }) {
    const states = items.map(({ key, value, etag, firstWrite, ttl }) => ({
      key,
      etag,
      value: JSON.parse(value),
      options: firstWrite && { concurrency: StateConcurrencyEnum.CONCURRENCY_FIRST_WRITE },
      metadata: ttl && { ttlInSeconds: ttl },
    }));
    check(await dapr.state.save(store, states));
  },
  async get({ store, key }) {
    const [{ etag }] = await dapr.state.getBulk(store, [key]); // a single get drops the ETag
    return { value: asText(await dapr.state.get(store, key)), etag };
  },
  async getBulk({ store, keys }) {
    const found = await dapr.state.getBulk(store, keys);
    return found.map(({ key, data, etag }) => ({ key, etag, value: asText(data) }));
  },
  async transact({ store, items }) {
    const steps = items.map(({ key, value, etag }) => ({
      operation: value ? "upsert" : "delete",
      // Over gRPC the SDK takes only text here, and over HTTP it types the ETag as an object.
      request: overGrpc ? { key, value, etag } : { key, value: value && JSON.parse(value), etag: etag && { value: etag } },
    }));
    await dapr.state.transaction(store, steps);
  },
  async delete({ store, key, etag }) {
    check(await dapr.state.delete(store, key, { etag }));
  },
  async query({ store, query }) {
    return (await dapr.state.query(store, JSON.parse(query))).results.map(({ key }) => key);
  },
  async lock({ store, key, owner }) {
    return (await dapr.lock.lock(store, key, owner, 600)).success;
  },
  async unlock({ store, key, owner }) {
    return (await dapr.lock.unlock(store, key, owner)).status;
  },
  async patientSave({ id, store, key, timeoutMs, pingPort }) {
    const controller = new AbortController();
    cancellable.set(id, controller);
    const request = { storeName: store, states: [{ key, value: Buffer.from("{}") }] };
    const headers = { "dapr-api-token": process.env.DAPR_API_TOKEN };
    await (await stubFor(pingPort)).saveState(request, { headers, timeoutMs, signal: controller.signal });
  },
  async cancel({ call }) {
    cancellable.get(call).abort();
  },
};

function reasonOf(errorInfo) {
  const reader = new BinaryReader(errorInfo.value);
  reader.tag();
  return reader.string();
}

function describe(error) {
  if (error instanceof ConnectError) {
    const name = Code[error.code].replace(/\B[A-Z]/g, "_$&").toUpperCase().replace("CANCELED", "CANCELLED");
    const info = error.details.find(({ type }) => type === "google.rpc.ErrorInfo");
    return { status: name, reason: info && reasonOf(info), message: error.rawMessage };
  }
  if (!error.message.startsWith("{")) return { status: "CLIENT_FAULT", message: error.stack };
  const { status, error_msg } = JSON.parse(error.message);
  const { errorCode, message, details } = JSON.parse(error_msg);
  return { status, reason: details?.[0].reason ?? errorCode, message };
}

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const command = JSON.parse(line);
  const answer = await operations[command.op](command).then((result) => ({ result }), describe);
  console.log(JSON.stringify({ id: command.id, ...answer }));
});
