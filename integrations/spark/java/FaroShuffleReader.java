package org.apache.spark.shuffle.faro;

import java.io.InputStream;
import java.util.Collections;
import java.util.NoSuchElementException;
import java.util.function.Supplier;
import org.apache.spark.Aggregator;
import org.apache.spark.InterruptibleIterator;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.checksum.RowBasedChecksum;
import org.apache.spark.util.collection.ExternalSorter;
import scala.Option;
import scala.Product2;
import scala.Tuple2;
import scala.collection.Iterator;
import scala.jdk.javaapi.CollectionConverters;

/**
 * Turns blocks into a reducer's records, combined and sorted as the dependency asks. Whether a
 * value is combined yet depends on the dependency too, so the types are left open.
 */
final class FaroShuffleReader implements ShuffleReader<Object, Object> {
    private final ShuffleDependency<Object, Object, Object> dependency;
    private final Supplier<BlockStreams> blocks;
    private final TaskContext context;
    private final ShuffleReadMetricsReporter metrics;

    FaroShuffleReader(ShuffleDependency<Object, Object, Object> dependency,
        Supplier<BlockStreams> blocks, TaskContext context, ShuffleReadMetricsReporter metrics) {
        this.dependency = dependency;
        this.blocks = blocks;
        this.context = context;
        this.metrics = metrics;
    }

    @Override
    public Iterator<Product2<Object, Object>> read() {
        var records = interruptible(CollectionConverters.asScala(new Records(blocks.get())));
        Option<Aggregator<Object, Object, Object>> aggregator = dependency.aggregator();
        if (aggregator.isDefined() && dependency.mapSideCombine()) {
            var merge = aggregator.get().mergeCombiners();
            aggregator = Option.apply(new Aggregator<>(combined -> combined, merge, merge));
        }
        if (dependency.keyOrdering().isDefined()) {
            var sorter = new ExternalSorter<>(context, aggregator, Option.empty(),
                dependency.keyOrdering(), dependency.serializer(), new RowBasedChecksum[0]);
            return interruptible(sorter.insertAllAndUpdateMetrics(records));
        }
        if (aggregator.isEmpty()) return records;
        return interruptible(aggregator.get().combineValuesByKey(records, context));
    }

    /** Scala's iterators are covariant, which Java cannot see. */
    @SuppressWarnings("unchecked")
    private Iterator<Product2<Object, Object>> interruptible(
        Iterator<? extends Product2<Object, Object>> records) {
        return new InterruptibleIterator<>(context, (Iterator<Product2<Object, Object>>) records);
    }

    private final class Records implements java.util.Iterator<Tuple2<Object, Object>> {
        private final SerializerInstance serializer = dependency.serializer().newInstance();
        /** Null once it has ended. */
        private BlockStreams streams;
        private Iterator<Tuple2<Object, Object>> inBlock =
            CollectionConverters.asScala(Collections.emptyIterator());

        Records(BlockStreams streams) {
            this.streams = streams;
        }

        @Override
        public boolean hasNext() {
            while (!inBlock.hasNext()) {
                if (streams == null) return false;
                InputStream stream = streams.next();
                if (stream != null) {
                    inBlock = serializer.deserializeStream(stream).asKeyValueIterator();
                } else {
                    streams = null;
                    context.taskMetrics().mergeShuffleReadMetrics();
                }
            }
            return true;
        }

        @Override
        public Tuple2<Object, Object> next() {
            if (!hasNext()) throw new NoSuchElementException();
            metrics.incRecordsRead(1);
            return inBlock.next();
        }
    }
}
