"""Use each part once, so that the image holds its compiled kernels."""

import random
import time

import numpy
import pyarrow
from kafka import TopicPartition
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamsel import Classifier, DriftMonitor, LabelJoiner, Selector, Vocabulary
from streamsel.demo.news import PHASES, generate_headlines
from streamsel.documents import Document
from streamsel.drift.summary import StreamSummarizer
from streamsel.estimators.classifier_factory import load_classifier
from streamsel.estimators.tokenizer import Tokenizer
from streamsel.files.arrow import find_csv_end
from streamsel.kafka.batches import FastRecords
from streamsel.kafka.bulk_writing import ByteColumn, assign_partitions, build_batches
from streamsel.selection.scores import SCORES
from streamsel.services.partition_counts import PartitionCounts
from streamsel.text.analyzer import Analyzer
from streamsel.text.column import TextColumn
from streamsel.text.ngrams import flag_words
from streamsel.text.tokens import Tokens
from streamsel.web.page import render_report

rng = random.Random(0)
documents = [document for phase in PHASES for document in generate_headlines(phase, 2000, rng)]
documents += [Document("新闻 café", "other", time=time.time()), Document(["a", "token"])]
documents += [Document(documents[0].content, "other", previous_label=documents[0].label)]

for half_life, tokenizer in (
    ("auto", Tokenizer(stop_words=["the"])),
    ("1h", Tokenizer(ngrams=2, stop_words=["the"])),
    (None, Tokenizer()),
    (None, Tokenizer(ngrams=2, char_ngrams=(2, 5), punctuation=True)),
):
    selector = Selector(100, list(SCORES), half_life=half_life, max_terms=2000, tokenizer=tokenizer)
    monitor = DriftMonitor(selector)
    selector.learn_documents(documents)
    selector.rescore(exact=True)
    monitor.record_rejects(1000)
    monitor.record()
    render_report(monitor)
    tokenizer.transform_one("café")
    selector.transform_one("café crème")
    DriftMonitor.from_state(monitor.to_state(), copy := Selector.from_state(selector.to_state()))
    selector.merge(copy)
    selector.explain("café")
    summarizer = StreamSummarizer(Analyzer(selector.token_settings))
    summarizer.add_documents(documents[:-1])
    monitor.add_summary(summarizer.take_summary())
    Vocabulary.from_json(selector.rank().to_json()).prepare()

analyzer = Analyzer(Tokenizer().settings)
analyzer.tokenize_one("café")
PartitionCounts(analyzer, None, 0, StreamSummarizer(analyzer)).learn_documents(documents)
find_csv_end(bytearray(b'"a",b\nc,d\n').ljust(100), 10, ",", '"')
flag_words(Tokens.from_terms(["café"]))
batch = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**10)
batch.append(0, 0, None, b"{}", [])
(records,) = FastRecords(0, TopicPartition("docs", 0), MemoryRecords(bytes(batch.build()))).take(1)
records.copy_header_values("id")
with LabelJoiner() as joiner:
    joiner.add_batch([Document("a", id="1")], numpy.zeros(1), numpy.zeros(1, numpy.bool_))
    joiner.add_label(1, "a")
keys, zeros = ByteColumn.from_items([b"key"]), numpy.zeros(1, numpy.int64)
next(build_batches(keys, keys, zeros, assign_partitions(keys, 1), 0, 2**10))

model = Classifier()
for document in documents[:3000]:
    model.predict_one(document.content)
    model.learn_one(document.content, document.label)
model.revert(document.content, document.label)
model.learn_documents(documents[3000:4000])
load_classifier(model.export()).predict_proba_many(["café"])
DriftMonitor(Selector()).learn_many(
    TextColumn.from_arrow(pyarrow.array(["a b"] * 100)), [0, 1] * 50
)
Classifier(on="text").learn_one({"text": "a b", "channel": "email"}, 0)
selected = Classifier(Selector())
selected.learn_documents(documents[:300])
selected.predict_one("café")
