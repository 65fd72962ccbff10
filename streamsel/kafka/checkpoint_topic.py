"""Checkpoints on their compacted topic, as compressed and optionally encrypted chunks."""

import contextlib
import hashlib
import itertools
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import zstandard
from kafka import KafkaConsumer, TopicPartition

from streamsel.errors import StreamselError
from streamsel.kafka import chunking
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.records import Record
from streamsel.kafka.sender import Message, Sender
from streamsel.kafka.topics import (
    MissingTopicError,
    get_offset_ranges,
    iter_tails,
    list_partitions,
    read_range,
)

#: Writes rotate through the slots, so an interrupted one leaves the earlier checkpoints whole.
SLOT_COUNT = 3
MAX_CHECKPOINT_BYTES = 2**29
_NAME = "checkpoint"
_CHUNKS_PER_REQUEST = 16
_SALT_BYTES, _NONCE_BYTES = 16, 12


class CheckpointSecretError(StreamselError):
    """A checkpoint is encrypted with another secret than the given one."""


class CheckpointHeader(msgspec.Struct):
    """What orders two checkpoints. It is never encrypted."""

    series: str
    restore_count: int
    version: int
    #: The sum of the partitions' next offsets.
    offset_total: int
    #: When it was saved, in epoch seconds.
    time: float

    def is_newer_than(self, other: CheckpointHeader) -> bool:
        if self.series != other.series:
            return self.time > other.time
        progress = self.restore_count, self.version, self.offset_total
        return progress > (other.restore_count, other.version, other.offset_total)


class CheckpointManifest(chunking.ChunkManifest):
    header: CheckpointHeader
    encrypted: bool


class CheckpointTopic:
    def __init__(self, cluster: Cluster, topic: str, secret: str | None = None) -> None:
        self.cluster, self.name = cluster, topic
        self._partition, self._secret = TopicPartition(topic, 0), secret
        if secret:
            _create_cipher(secret, bytes(_SALT_BYTES))  # Fails early without the extra.

    def read_manifests(self) -> list[CheckpointManifest]:
        """Return the manifest of each slot, newest first. A missing topic has none."""
        try:
            with self.cluster.open_admin() as admin:
                list_partitions(admin, [self.name])
        except MissingTopicError:
            return []
        manifests: dict[int, CheckpointManifest] = {}
        with self.cluster.open_consumer() as consumer:
            for tail in self._iter_tails(consumer, 2 * SLOT_COUNT):
                for record in tail:
                    if manifest := _parse_manifest(record):
                        manifests.pop(manifest.slot, None)
                        manifests[manifest.slot] = manifest
                if len(manifests) >= SLOT_COUNT:
                    break
        return [*reversed(manifests.values())]

    def read_checkpoint(self, manifest: CheckpointManifest) -> bytes:
        """Raises ``ValueError`` if the checkpoint is incomplete or corrupt."""
        prefix = f"{_NAME}/{manifest.slot}".encode()
        with self.cluster.open_consumer() as consumer:
            for tail in self._iter_tails(consumer, manifest.pages + 1):
                assembler = chunking.ChunkAssembler(_NAME)
                for record in tail:
                    found = _parse_manifest(record)
                    if not (record.key or b"").startswith(prefix) or found not in (None, manifest):
                        continue
                    if payload := assembler.add_record(record):
                        return self._decode_payload(b"".join(payload.chunks), manifest.encrypted)
        raise ValueError(f"slot {manifest.slot} of topic {self.name!r} is incomplete")

    def encode_payload(self, archive: bytes) -> bytes:
        data = zstandard.compress(archive, 1)
        if not self._secret:
            return data
        salt, nonce = secrets.token_bytes(_SALT_BYTES), secrets.token_bytes(_NONCE_BYTES)
        return salt + nonce + bytes(_create_cipher(self._secret, salt).encrypt(nonce, data, None))

    def write_checkpoint(
        self,
        sender: Sender,
        payload: bytes,
        header: CheckpointHeader,
        manifests: list[CheckpointManifest],
        require_lease: Callable[[], None],
    ) -> list[CheckpointManifest]:
        """Write the result of `encode_payload` after ``manifests``, and return those updated."""
        if len(payload) > MAX_CHECKPOINT_BYTES:
            raise ValueError(
                f"the checkpoint has {len(payload):,} bytes, over the limit of "
                f"{MAX_CHECKPOINT_BYTES:,}; lower --max-terms, or back up the state directory"
            )
        slot = (manifests[0].slot + 1) % SLOT_COUNT if manifests else 0
        chunks = chunking.split_bytes(payload)
        replaced_count = max((each.pages for each in manifests if each.slot == slot), default=0)
        surplus = range(len(chunks), replaced_count)[: MAX_CHECKPOINT_BYTES // chunking.CHUNK_BYTES]
        fields = {"header": header, "encrypted": bool(self._secret)}
        records = chunking.build_chunk_records(_NAME, slot, chunks, fields)
        tombstones = [(chunking.get_chunk_key(_NAME, slot, index), None) for index in surplus]
        for group in itertools.batched([*tombstones, *records], _CHUNKS_PER_REQUEST, strict=False):
            require_lease()
            sender.send_messages(Message(self.name, value, key, 0) for key, value in group)
        written = chunking.decode_manifest(records[-1][1], CheckpointManifest)
        return [written, *(each for each in manifests if each.slot != slot)]

    def _iter_tails(self, consumer: KafkaConsumer, first_length: int) -> Iterator[Iterator[Record]]:
        offsets = get_offset_ranges(consumer, [self._partition])[self._partition]
        for tail in iter_tails(offsets, first_length):
            yield itertools.chain.from_iterable(read_range(consumer, self._partition, tail))

    def _decode_payload(self, data: bytes, is_encrypted: bool) -> bytes:
        if is_encrypted:
            data = self._decrypt_payload(data)
        try:
            return zstandard.decompress(data)
        except (zstandard.ZstdError, MemoryError) as error:
            raise ValueError(f"cannot decompress a checkpoint of {self.name!r}: {error}") from None

    def _decrypt_payload(self, data: bytes) -> bytes:
        if self._secret:
            from cryptography.exceptions import InvalidTag

            salt, nonce = data[:_SALT_BYTES], data[_SALT_BYTES:][:_NONCE_BYTES]
            with contextlib.suppress(InvalidTag):
                ciphertext = data[_SALT_BYTES + _NONCE_BYTES :]
                return bytes(_create_cipher(self._secret, salt).decrypt(nonce, ciphertext, None))
        raise CheckpointSecretError(
            f"the checkpoint on topic {self.name!r} is encrypted, and checkpoint_secret is "
            f"{'wrong' if self._secret else 'not set'}"
        )


def _parse_manifest(record: Record) -> CheckpointManifest | None:
    if (record.key or b"").count(b"/") == 1:
        with contextlib.suppress(ValueError):
            return chunking.decode_manifest(record.value, CheckpointManifest)
    return None


def _create_cipher(secret: str, salt: bytes) -> Any:
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError:
        raise ImportError("checkpoint_secret needs: pip install 'streamsel[encryption]'") from None
    return AESGCM(hashlib.scrypt(secret.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32))
