// solc-js behind the two options of native solc that Ape uses.
// The only argument before them is the node_modules directory that contains solc-js.
const fs = require("node:fs");
const path = require("node:path");

const [modules, ...options] = process.argv.slice(2);

function readImport(name) {
  try {
    return { contents: fs.readFileSync(path.join(modules, name), "utf8") };
  } catch (error) {
    return { error: error.message };
  }
}

const solc = require(path.join(modules, "solc"));
if (options.includes("--version")) {
  console.log(`solc, the solidity compiler commandline interface\nVersion: ${solc.version()}`);
} else {
  const output = JSON.parse(solc.compile(fs.readFileSync(0, "utf8"), { import: readImport }));
  // Ape discards warnings, so report them as errors.
  for (const diagnostic of output.errors ?? []) diagnostic.severity = "error";
  process.stdout.write(JSON.stringify(output));
}
