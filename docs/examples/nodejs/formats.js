// What a publisher needs of docs/formats.md: the messages, labels, and the check of a receipt.
import { createHash, createPublicKey, verify } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { loadSync } from '@grpc/proto-loader';

const protos = fileURLToPath(new URL('../../../api/proto', import.meta.url));
export const definitions = loadSync('tocsin/v1/broker.proto', { includeDirs: [protos], longs: String, defaults: true });
export const encode = (name, message) => definitions[`tocsin.v1.${name}`].serialize(message);
export const decode = (name, bytes) => definitions[`tocsin.v1.${name}`].deserialize(bytes);

const sha256 = (...parts) => createHash('sha256').update(Buffer.concat(parts)).digest();
export const leafHash = (leaf) => sha256(Buffer.of(0), leaf);
export const labelled = (kind, ...parts) => Buffer.concat([Buffer.from(`tocsin/v1/${kind}\0`), ...parts]);

export function u64(number) {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64BE(BigInt(number));
  return bytes;
}

function check(holds, what) {
  if (!holds) throw new Error(`not authentic: ${what}`);
}

function signedBy(key, signature, kind, ...parts) {
  const jwk = { kty: 'OKP', crv: 'Ed25519', x: key.toString('base64url') };
  return verify(null, labelled(kind, ...parts), createPublicKey({ key: jwk, format: 'jwk' }), signature);
}

// The root that an RFC 6962 audit path leads to. The last hash is the one nearest the root.
function rootOf(leaf, index, size, path) {
  if (size === 1n) {
    check(index === 0n && path.length === 0, 'the audit path');
    return leafHash(leaf);
  }
  let left = 1n;
  while (2n * left < size) left *= 2n;
  const [below, sibling] = [path.slice(0, -1), path.at(-1)];
  check(sibling?.length === 32, 'the audit path');
  return index < left
    ? sha256(Buffer.of(1), rootOf(leaf, index, left, below), sibling)
    : sha256(Buffer.of(1), sibling, rootOf(leaf, index - left, size - left, below));
}

// Returns the record of a Receipt, checked from the root key in the cluster file down.
export function verifyReceipt(cluster, { record, index, path, certificate, roster: signed }) {
  check(signedBy(Buffer.from(cluster.root_key, 'hex'), signed.delegation.signature, 'delegation', signed.delegation.body), 'the delegation');
  const delegation = decode('Delegation', signed.delegation.body);
  check(delegation.version === 1 && delegation.cluster.toString('hex') === cluster.id, 'the cluster');

  check(signedBy(delegation.refresherKey, signed.signature, 'roster', signed.body), 'the roster');
  const roster = decode('Roster', signed.body);
  check(roster.version === 1 && roster.cluster.equals(delegation.cluster) && roster.generation === delegation.generation &&
    roster.delegation === delegation.serial && [4, 7].includes(roster.members.length), 'the roster');

  const { rosterHash, size, root, signatures } = certificate;
  check(rosterHash.equals(sha256(signed.body)) && BigInt(size) > BigInt(roster.baseSize), 'the certificate');
  check(signatures.length > 2 * (roster.members.length - 1) / 3, 'the quorum');
  let previous = 0;
  for (const { slot, signature } of signatures) {
    const key = roster.members[slot - 1]?.signingKey;
    check(slot > previous && key?.length === 32 && signedBy(key, signature, 'commit', rosterHash, Buffer.of(slot), u64(size), root), `slot ${slot}`);
    previous = slot;
  }

  check(rootOf(record, BigInt(index), BigInt(size), path).equals(root), 'the record');
  return decode('Record', record);
}
