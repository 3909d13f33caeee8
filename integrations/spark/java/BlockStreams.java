package org.apache.spark.shuffle.faro;

import static scala.jdk.javaapi.CollectionConverters.asJava;
import static scala.jdk.javaapi.CollectionConverters.asScala;

import java.io.InputStream;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.internal.config.package$;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.ShuffleBlockFetcherIterator;
import org.apache.spark.util.SystemClock;
import scala.Tuple2;
import scala.Tuple3;
import scala.collection.Iterator;
import scala.collection.Seq;

/**
 * All the blocks that a reader wants. faro fetches those of the other executors that run it. Spark
 * reads the rest: this executor's own, first, while faro's arrive; and last any that were refused.
 */
final class BlockStreams {
    private static final package$ CONFIG = package$.MODULE$;

    private final SparkEnv env = SparkEnv.get();
    private final TaskContext context;
    private final ShuffleReadMetricsReporter metrics;
    private final boolean joinAdjacent;
    private Iterator<Tuple2<BlockId, InputStream>> bySpark;
    /** Null once it has ended. */
    private RemoteStreams byFaro;

    BlockStreams(Member member, int shuffle,
        Iterator<Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>>> listing,
        boolean joinAdjacent, TaskContext context, ShuffleReadMetricsReporter metrics) {
        this.context = context;
        this.metrics = metrics;
        this.joinAdjacent = joinAdjacent;

        var executors = new ArrayList<>(asJava(listing.toList()));
        // Or all reducers would start on the same executor.
        Collections.shuffle(executors);
        Map<String, String> addresses =
            member.addressesOf(executors.stream().map(one -> one._1().executorId()).toList());
        var others = new ArrayList<Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>>>();
        List<String> sources = new ArrayList<>();
        List<RemoteBlock> blocks = new ArrayList<>();
        for (var executor : executors) {
            String address = addresses.get(executor._1().executorId());
            if (address.isEmpty()) {
                others.add(executor);
                continue;
            }
            RemoteBlock.addAll(
                blocks, executor._1(), sources.size(), asJava(executor._2()), joinAdjacent);
            sources.add(address);
        }
        if (!blocks.isEmpty()) {
            BlockFetch fetch = member.service.fetch(shuffle, sources, blocks, bytesInFlight());
            byFaro = new RemoteStreams(member, fetch, blocks, context, metrics);
        }
        bySpark = fetchBySpark(others);
    }

    /** The next block, decrypted and decompressed, or null after the last. */
    InputStream next() {
        if (bySpark.hasNext()) return bySpark.next()._2();
        if (byFaro == null) return null;
        InputStream stream = byFaro.next();
        if (stream != null) return stream;

        Map<BlockManagerId, List<Tuple3<BlockId, Object, Object>>> refused = new LinkedHashMap<>();
        for (RemoteBlock block : byFaro.refused()) {
            refused.computeIfAbsent(block.location, key -> new ArrayList<>()).addAll(block.listed);
        }
        var listing = new ArrayList<Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>>>();
        refused.forEach((location, listed) -> listing.add(new Tuple2<>(location, asScala(listed))));
        byFaro = null;
        bySpark = fetchBySpark(listing);
        return next();
    }

    private long bytesInFlight() {
        return (Long) env.conf().get(CONFIG.REDUCER_MAX_SIZE_IN_FLIGHT()) << 20;
    }

    private Iterator<Tuple2<BlockId, InputStream>> fetchBySpark(
        List<Tuple2<BlockManagerId, Seq<Tuple3<BlockId, Object, Object>>>> listing) {
        if (listing.isEmpty()) return asScala(Collections.emptyIterator());
        SparkConf conf = env.conf();
        var fetcher = new ShuffleBlockFetcherIterator(context,
            env.blockManager().blockStoreClient(), env.blockManager(), env.mapOutputTracker(),
            asScala(listing.iterator()), env.serializerManager()::wrapStream, bytesInFlight(),
            (Integer) conf.get(CONFIG.REDUCER_MAX_REQS_IN_FLIGHT()),
            (Integer) conf.get(CONFIG.REDUCER_MAX_BLOCKS_IN_FLIGHT_PER_ADDRESS()),
            (Long) conf.get(CONFIG.MAX_REMOTE_BLOCK_SIZE_FETCH_TO_MEM()),
            (Integer) conf.get(CONFIG.SHUFFLE_MAX_ATTEMPTS_ON_NETTY_OOM()),
            (Boolean) conf.get(CONFIG.SHUFFLE_DETECT_CORRUPT()),
            (Boolean) conf.get(CONFIG.SHUFFLE_DETECT_CORRUPT_MEMORY()),
            (Boolean) conf.get(CONFIG.SHUFFLE_CHECKSUM_ENABLED()),
            conf.get(CONFIG.SHUFFLE_CHECKSUM_ALGORITHM()), metrics, joinAdjacent,
            new SystemClock());
        return fetcher.toCompletionIterator();
    }
}
