// Verifies cards with the JS SDK, and signs one. The order comes on standard input.

import { createPrivateKey, createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";

import { generateAgentCardSignature, verifyAgentCardSignature } from "@a2a-js/sdk";

console.debug = () => {};
const { jwk, verify, sign } = JSON.parse(readFileSync(0, "utf8"));
const key = createPrivateKey({ key: jwk, format: "jwk" });
const verifier = verifyAgentCardSignature(async () => createPublicKey(key));
const verified = await Promise.all(verify.map((card) => verifier(card).then(() => true, () => false)));
const signed = await generateAgentCardSignature(key, { alg: jwk.alg, kid: jwk.kid, typ: "JOSE" })(sign);
console.log(JSON.stringify({ verified, signed }));
