// Convert the columns of a JSON request with an exported converter. null is a missing value.
//
//   node convert_node.mjs converter.onnx request.json
import { readFileSync } from "node:fs";

process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { InferenceSession, Tensor } = await import("onnxruntime-node");

const MISSING_INTEGER = -(2n ** 63n);

// A Number rounds integers above 2^53, so they are parsed from and serialised as their digits.
const parseInteger = (_key, value, { source }) =>
  !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
const serializeInteger = (value) => (value === MISSING_INTEGER ? null : JSON.rawJSON(value));
const serializeCell = (value) => (typeof value === "bigint" ? serializeInteger(value) : value);

// BigInt64Array would wrap an out-of-range value, and BigInt("") is 0.
function encodeInt64(value, name) {
  if (Number.isSafeInteger(value)) return BigInt(value);
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) return value;
  throw new Error(`Column "${name}" must hold int64 values; got ${JSON.stringify(serializeCell(value))}`);
}

const encoders = {
  string: (values) => values.map((value) => String(value ?? "")),
  int64: (values, name) => BigInt64Array.from(values, (value) => encodeInt64(value ?? MISSING_INTEGER, name)),
  float64: (values) => Float64Array.from(values, (value) => Number(value ?? NaN)),
};

const [modelPath, requestPath] = process.argv.slice(2);
const session = await InferenceSession.create(modelPath);
const columns = JSON.parse(readFileSync(requestPath, "utf8"), parseInteger).inputs;

const feed = {};
for (const { name, type } of session.inputMetadata) {
  if (!(name in columns)) throw new Error(`The request lacks the column "${name}"`);
  feed[name] = new Tensor(type, encoders[type](columns[name], name), [columns[name].length]);
}

const outputs = Object.entries(await session.run(feed));
const converted = outputs.map(([name, { data }]) => [name, Array.from(data, serializeCell)]);
console.log(JSON.stringify(Object.fromEntries(converted)));
