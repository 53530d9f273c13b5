// node read.mjs NODE_MODULES RPC_URL NAME KEY...: prints the name's text records as viem reads them.
import { createRequire } from "node:module";

const [modules, url, name, ...keys] = process.argv.slice(2);
const { createPublicClient, http } = createRequire(`${modules}/`)("viem");
const client = createPublicClient({ transport: http(url) });
const universalResolverAddress = "0xeeeeeeee14d718c2b47d9923deab1335e144eeee";
const read = (key) => client.getEnsText({ name, key, universalResolverAddress, strict: true });
console.log(JSON.stringify(await Promise.all(keys.map(read))));
