// node perfetto.js ENGINE_FOLDER TRACE QUERY...
//
// Loads a trace into Perfetto's trace processor, in the WebAssembly build that its web interface
// uses, and prints each query's one value on a line. The engine expects to be a web worker, so it
// gets just enough of one. The messages are those of Perfetto's trace_processor.proto.
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [folder, trace, ...queries] = process.argv.slice(2);
const APPEND_TRACE_DATA = 1, FINALIZE_TRACE_DATA = 2, QUERY_STREAMING = 3;

const varint = (n) => (n < 128 ? [n] : [(n & 127) | 128, ...varint(n >>> 7)]);
const field = (number, bytes) =>
  Buffer.concat([Buffer.from([...varint(number * 8 + 2), ...varint(bytes.length)]), bytes]);
const request = (method, ...fields) => field(1, Buffer.concat([Buffer.from([16, method]), ...fields]));

class XMLHttpRequest {
  open(method, url) { this.file = path.join(folder, path.basename(url)); }
  send() { this.response = fs.readFileSync(this.file); }
}

const worker = {
  WorkerGlobalScope: class {}, location: new URL("http://localhost/"), XMLHttpRequest, Uint8Array,
  URL, TextDecoder, console, crypto: require("crypto").webcrypto, performance, setTimeout,
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

setImmediate(() => {
  let replies = "";
  const port = { postMessage: (bytes) => (replies += Buffer.from(bytes).toString("latin1")) };
  worker.onmessage({ data: port });
  const send = (data) => {
    replies = "";
    port.onmessage({ data });
    return replies;
  };
  send(request(APPEND_TRACE_DATA, field(101, fs.readFileSync(trace))));
  send(request(FINALIZE_TRACE_DATA));
  for (const query of queries) {
    // Hexadecimal between marks can be picked out of the reply without decoding it.
    const sql = `select '<' || hex((${query})) || '>'`;
    const reply = send(request(QUERY_STREAMING, field(103, field(1, Buffer.from(sql)))));
    const found = reply.match(/<([0-9A-F]*)>\0/);
    if (!found) throw new Error(reply);
    console.log(Buffer.from(found[1], "hex").toString());
  }
});
