// Runs models on the XNNPACK provider of onnxruntime-web, for drivers.py. Each line of standard input is a request in
// JSON, and gets a line in answer. A tensor's bytes travel as base64.
const fs = require("fs");
const readline = require("readline");

// The runtime says where it placed each node only in its log, and takes hold of the console as it loads.
let log = [];
console.log = console.warn = console.error = (line) => log.push(String(line));
const ort = require("onnxruntime-web");
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "verbose";

const arrays = { float32: Float32Array, float64: Float64Array, float16: Uint16Array, int64: BigInt64Array, bool: Uint8Array };
const decode = ({ type, shape, data }) =>
  new ort.Tensor(type, new arrays[type](new Uint8Array(Buffer.from(data, "base64")).buffer), shape);
const encode = ({ type, dims, data }) => ({ type, shape: dims, data: Buffer.from(data.buffer).toString("base64") });
const each = (tensors, convert) => Object.fromEntries(Object.entries(tensors).map(([name, t]) => [name, convert(t)]));

async function run({ model, feeds }) {
  const options = { executionProviders: ["xnnpack"], logSeverityLevel: 0, logVerbosityLevel: 1 };
  const session = await ort.InferenceSession.create(fs.readFileSync(model), options);
  const outputs = [];
  for (const feed of feeds) {
    outputs.push(each(await session.run(each(feed, decode)), encode));
  }
  await session.release();
  return { outputs };
}

async function serve() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    log = [];
    const answer = await run(JSON.parse(line)).catch((error) => ({ error: String(error) }));
    process.stdout.write(JSON.stringify({ ...answer, log: log.join("\n") }) + "\n");
  }
}

serve();
