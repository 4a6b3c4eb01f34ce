// Publishes one threat level and checks its receipt: node publish.js SERVICE SUBTYPE LEVEL
import { createPrivateKey, createPublicKey, randomBytes, sign } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import { definitions, encode, labelled, leafHash, u64, verifyReceipt } from './formats.js';

const [service, subtype, level] = process.argv.slice(2);
const { TOCSIN_CLUSTER, TOCSIN_KEY } = process.env;
if (!level?.trim() || !TOCSIN_CLUSTER || !TOCSIN_KEY) {
  console.error('usage: TOCSIN_CLUSTER=FILE TOCSIN_KEY=FILE node publish.js SERVICE SUBTYPE LEVEL');
  process.exit(2);
}
const cluster = JSON.parse(readFileSync(TOCSIN_CLUSTER, 'utf8'));
const key = createPrivateKey(readFileSync(TOCSIN_KEY));

const { Broker } = grpc.loadPackageDefinition(definitions).tocsin.v1;
const tls = grpc.credentials.createSsl(Buffer.from(cluster.ca));
const brokers = cluster.slots.map((address) => new Broker(address, tls, { 'grpc.ssl_target_name_override': 'broker.tocsin.invalid' }));
const call = (broker, method, message) => promisify(broker[method]).call(broker, message, { deadline: Date.now() + 30_000 });

function signRequest(generation) {
  const notification = encode('Notification', { service, type: 'ThreatLevelChange', subtype, number: Number(level) });
  const item = Buffer.concat([randomBytes(16), notification]);
  const body = encode('RequestBody', {
    version: 1,
    cluster: Buffer.from(cluster.id, 'hex'),
    generation,
    key: Buffer.from(createPublicKey(key).export({ format: 'jwk' }).x, 'base64url'),
    stream: Buffer.concat([u64(BigInt(Date.now()) * 1_000_000n), randomBytes(8)]),
    sequence: 1,
    publish: { channel: 'pub', count: 1, root: leafHash(item) },
  });
  return { body, signature: sign(null, labelled('request', body), key), items: encode('Items', { items: [item] }) };
}

// More than f brokers must name a generation, or one liar could have every request rejected.
function agreedGeneration() {
  const named = [];
  return Promise.any(brokers.map(async (broker) => {
    const { generation } = await call(broker, 'status', {});
    named.push(generation);
    if (named.filter((other) => other === generation).length > (brokers.length - 1) / 3) return generation;
    throw new Error(`only this broker names generation ${generation}`);
  }));
}

async function submit(broker, request) {
  const reply = await call(broker, 'submit', request);
  if (!reply.receipt) throw new Error(reply.deferral ? `deferred: ${reply.deferral.reason}` : `rejected: ${reply.rejectionReason}`);
  const record = verifyReceipt(cluster, reply.receipt);
  if (!record.body.equals(request.body)) throw new Error('the receipt is for another request');
  return record.outcome;
}

try {
  const request = signRequest(await agreedGeneration());
  // The request has one place in its stream, so it takes effect once however many brokers get it.
  const outcome = await Promise.any(brokers.map((broker) => submit(broker, request)));
  if (outcome.refusal) throw new Error(`refused: ${outcome.refusal}: ${outcome.detail}`);
  console.log(`published at offset ${outcome.firstOffset}`);
  process.exit(0);
} catch (failure) {
  console.error(failure.errors?.map((error, i) => `slot ${i + 1}: ${JSON.stringify(error.message)}`).join('\n') ?? failure.message);
  process.exit(1);
}
