package org.apache.spark.shuffle.faro;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import org.apache.spark.Aggregator;
import org.apache.spark.HashPartitioner;
import org.apache.spark.Partitioner;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.ShuffledRDD;
import scala.Function1;
import scala.Function2;
import scala.Tuple2;
import scala.math.Ordering;
import scala.reflect.ClassTag;

/**
 * RDD jobs in the JVM, since PySpark's own neither combine nor sort in the shuffle's reader. Each
 * returns a digest for each partition of its result.
 */
public final class Jobs {
    private static final int KEY_BYTES = 10;

    private Jobs() {}

    static JavaRDD<Integer> tasks(JavaSparkContext spark, int count) {
        return spark.parallelize(IntStream.range(0, count).boxed().toList(), count);
    }

    private static JavaPairRDD<String, Long> words(JavaSparkContext spark) {
        return tasks(spark, 6).flatMapToPair(seed
            -> new SplittableRandom(seed)
                   .doubles(20_000)
                   .mapToObj(draw -> new Tuple2<>("w" + (int) Math.pow(5000, draw), 1L))
                   .iterator());
    }

    /** Random keys of 10 bytes, as text, with random values. */
    static JavaPairRDD<String, byte[]> records(
        JavaSparkContext spark, int maps, int perMap, int valueBytes) {
        return tasks(spark, maps).flatMapToPair(seed -> {
            var random = new SplittableRandom(seed);
            return IntStream.range(0, perMap)
                .mapToObj(unused -> {
                    char[] key = new char[KEY_BYTES];
                    for (int at = 0; at < KEY_BYTES; ++at)
                        key[at] = (char) random.nextInt(' ', 127);
                    byte[] value = new byte[valueBytes];
                    random.nextBytes(value);
                    return new Tuple2<>(new String(key), value);
                })
                .iterator();
        });
    }

    /** The count of records and a hash of them, which depends on their order if that is asked. */
    static String digest(Iterator<? extends Tuple2<String, ?>> records, boolean ordered) {
        long count = 0;
        long hash = 0;
        for (; records.hasNext(); ++count) {
            Tuple2<String, ?> record = records.next();
            CRC32 sum = new CRC32();
            sum.update(record._1().getBytes());
            sum.update(
                record._2() instanceof byte[] bytes ? bytes : record._2().toString().getBytes());
            hash = (ordered ? 31 * hash : hash) + sum.getValue();
        }
        return count + ":" + hash;
    }

    static List<String> digests(JavaRDD<? extends Tuple2<String, ?>> result, boolean ordered) {
        return result.mapPartitions(part -> List.of(digest(part, ordered)).iterator()).collect();
    }

    private static <V> List<String> digests(JavaPairRDD<String, V> result, boolean ordered) {
        return digests(result.rdd().toJavaRDD(), ordered);
    }

    public static List<String> wordCount(JavaSparkContext spark) {
        return digests(words(spark).reduceByKey(Long::sum, 4), false);
    }

    /** Combines only on the reducers, which read two shuffles at once. */
    public static List<String> groupAndJoin(JavaSparkContext spark) {
        var counts =
            words(spark).groupByKey(3).mapValues(ones -> ones.spliterator().estimateSize());
        return digests(counts.join(words(spark).reduceByKey(Long::sum, 2), 4), false);
    }

    public static List<String> combineAndSort(JavaSparkContext spark) {
        List<String> all = new ArrayList<>();
        for (boolean onMappers : new boolean[] {false, true}) {
            var shuffled = new ShuffledRDD<String, Long, String>(
                words(spark).rdd().map(
                    (Function1<Tuple2<String, Long>, Tuple2<String, Long>> & Serializable) same
                    -> same,
                    ClassTag.apply(Tuple2.class)),
                new HashPartitioner(3), ClassTag.apply(String.class), ClassTag.apply(Long.class),
                ClassTag.apply(String.class));
            // A value and a combined one differ in type, so mixing them up cannot go unseen.
            shuffled.setAggregator(
                new Aggregator<>((Function1<Long, String> & Serializable) String::valueOf,
                    (Function2<String, Long, String> & Serializable) (sum, one)
                        -> "" + (Long.parseLong(sum) + one),
                    (Function2<String, String, String> & Serializable) (sum,
                        more) -> "" + (Long.parseLong(sum) + Long.parseLong(more))));
            shuffled.setMapSideCombine(onMappers).setKeyOrdering(Ordering.String$.MODULE$);
            all.addAll(digests(shuffled.toJavaRDD(), true));
        }
        return all;
    }

    /** Records of 100 bytes, in total order. */
    public static List<String> teraSort(
        JavaSparkContext spark, int maps, int perMap, int reducers) {
        var records = records(spark, maps, perMap, 100 - KEY_BYTES);
        return digests(records.repartitionAndSortWithinPartitions(new KeyRanges(reducers)), true);
    }

    /** Each of `readers` tasks reads the one block of the one map output. */
    public static List<String> oneBlock(JavaSparkContext spark, int mebibytes, int readers) {
        var shuffled = records(spark, 1, mebibytes, 1 << 20).partitionBy(new HashPartitioner(1));
        var all = shuffled;
        for (int more = 1; more < readers; ++more)
            all = all.union(shuffled.mapToPair(same -> same));
        return digests(all, true);
    }

    /** What oneBlock() shuffles, with no shuffle. */
    public static List<String> oneBlockUnshuffled(JavaSparkContext spark, int mebibytes) {
        return digests(records(spark, 1, mebibytes, 1 << 20), true);
    }

    /** Even ranges of the keys. Spark's own come from a sample, which differs between runs. */
    private static final class KeyRanges extends Partitioner {
        private static final long serialVersionUID = 1;
        private static final int LETTERS = 127 - ' ';
        private final int count;

        KeyRanges(int count) { this.count = count; }

        @Override
        public int numPartitions() {
            return count;
        }

        @Override
        public int getPartition(Object key) {
            String text = (String) key;
            int prefix = (text.charAt(0) - ' ') * LETTERS + text.charAt(1) - ' ';
            return prefix * count / (LETTERS * LETTERS);
        }
    }
}
