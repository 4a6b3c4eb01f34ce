import assert from 'node:assert';
import { readFileSync } from 'node:fs';
import test from 'node:test';
import { decode, verifyReceipt } from './formats.js';

const vectors = JSON.parse(readFileSync(new URL('../../../signing/testdata/vectors.json', import.meta.url)));
const cluster = { id: vectors.cluster_id, root_key: vectors.root_key };
const receipt = Buffer.from(vectors.receipt, 'hex');

test('the test vector verifies', () => {
  assert.equal(verifyReceipt(cluster, decode('Receipt', receipt)).body.toString('hex'), vectors.request_body);
});

test('two signatures are no quorum', () => {
  const short = decode('Receipt', receipt);
  short.certificate.signatures.pop();
  assert.throws(() => verifyReceipt(cluster, short), /quorum/);
  short.certificate.signatures.push(short.certificate.signatures[1]);
  assert.throws(() => verifyReceipt(cluster, short), /slot 2/);
});

test('a changed byte in any signed part fails', () => {
  for (const part of ['delegation_body', 'delegation_signature', 'roster_body', 'roster_signature', 'ledger_root', 'slot4_commit', 'record1']) {
    const bytes = Buffer.from(vectors[part], 'hex');
    const damaged = Buffer.from(receipt);
    damaged[receipt.indexOf(bytes) + bytes.length - 1] ^= 1;
    assert.throws(() => verifyReceipt(cluster, decode('Receipt', damaged)), /not authentic/, part);
  }
});
