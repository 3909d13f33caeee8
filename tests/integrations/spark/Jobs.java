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
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.ShuffledRDD;
import scala.Function1;
import scala.Function2;
import scala.Tuple2;
import scala.jdk.javaapi.CollectionConverters;
import scala.math.Ordering;
import scala.reflect.ClassTag;

/**
 * RDD jobs in the JVM, since PySpark's own neither combine nor sort in the shuffle's reader. Each
 * returns a digest for each partition of its result.
 */
public final class Jobs {
    private static final int KEY_BYTES = 10;

    private interface Adder<T> extends Function2<String, T, String>, Serializable {}

    private Jobs() {}

    static JavaRDD<Integer> tasks(JavaSparkContext spark, int count) {
        return spark.parallelize(IntStream.range(0, count).boxed().toList(), count);
    }

    private static JavaPairRDD<String, Long> words(JavaSparkContext spark) {
        return tasks(spark, 6).flatMapToPair(seed -> {
            var draws = new SplittableRandom(seed).doubles(4000);
            return draws.mapToObj(one -> new Tuple2<>("w" + (int) Math.pow(5000, one), 1L))
                .iterator();
        });
    }

    static JavaPairRDD<String, byte[]> records(
        JavaSparkContext spark, int maps, int perMap, int valueBytes) {
        return tasks(spark, maps).flatMapToPair(seed -> {
            var random = new SplittableRandom(seed);
            return IntStream.range(0, perMap)
                .mapToObj(unused -> draw(random, valueBytes))
                .iterator();
        });
    }

    private static Tuple2<String, byte[]> draw(SplittableRandom random, int valueBytes) {
        char[] key = new char[KEY_BYTES];
        for (int at = 0; at < KEY_BYTES; ++at) key[at] = (char) random.nextInt(' ', 127);
        byte[] value = new byte[valueBytes];
        random.nextBytes(value);
        return new Tuple2<>(new String(key), value);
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
        // A value and a combined one differ in type, so mixing them up cannot go unseen.
        Function1<Long, String> first = (Function1<Long, String> & Serializable) String::valueOf;
        Adder<Long> add = (sum, one) -> String.valueOf(Long.parseLong(sum) + one);
        Adder<String> merge = (sum, more) -> add.apply(sum, Long.parseLong(more));
        ClassTag<String> text = ClassTag.apply(String.class);
        List<String> all = new ArrayList<>();
        for (boolean onMappers : new boolean[] {false, true}) {
            var shuffled = new ShuffledRDD<String, Long, String>(
                words(spark).rdd(), new HashPartitioner(3), text, ClassTag.apply(Long.class), text);
            shuffled.setAggregator(new Aggregator<>(first, add, merge));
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

    /** Throws unless the result is in total order. Its digests add up to those of unshuffled(). */
    public static List<String> checkedSort(
        JavaSparkContext spark, int maps, int perMap, int valueBytes, int reducers) {
        var ranges = new KeyRanges(reducers);
        var sorted =
            records(spark, maps, perMap, valueBytes).repartitionAndSortWithinPartitions(ranges);
        return digests(sorted.mapPartitionsToPair(part -> {
            String[] last = {""};
            return CollectionConverters.asJava(CollectionConverters.asScala(part).map(record -> {
                if (record._1().compareTo(last[0]) < 0
                    || ranges.getPartition(record._1()) != TaskContext.getPartitionId()) {
                    throw new AssertionError(record._1() + " is out of order");
                }
                last[0] = record._1();
                return record;
            }));
        }),
            false);
    }

    /** Two tasks both read the one block of the one map output. */
    public static List<String> oneBlock(JavaSparkContext spark, int count, int valueBytes) {
        var shuffled = records(spark, 1, count, valueBytes).partitionBy(new HashPartitioner(1));
        // Two with one partitioner would be united in one task.
        return digests(shuffled.union(shuffled.mapToPair(same -> same)), false);
    }

    public static List<String> unshuffled(
        JavaSparkContext spark, int maps, int perMap, int valueBytes) {
        return digests(records(spark, maps, perMap, valueBytes), false);
    }

    /** Even ranges of the keys. Spark's own come from a sample, which differs between runs. */
    private static final class KeyRanges extends Partitioner {
        private static final long serialVersionUID = 1;
        private static final int LETTERS = 127 - ' ';
        private final int count;

        KeyRanges(int count) {
            this.count = count;
        }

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
