package org.apache.spark.shuffle.faro;

import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.internal.config.package$;
import org.apache.spark.shuffle.FetchFailedException;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;

/** Turns one task's fetch into a stream for each block, and keeps Spark's metrics of it. */
final class RemoteStreams {
    /** How long a killed task may go on waiting. */
    private static final int PATIENCE_MILLIS = 50;

    private final Member member;
    private final BlockFetch fetch;
    private final List<RemoteBlock> blocks;
    private final TaskContext context;
    private final ShuffleReadMetricsReporter metrics;
    private final boolean detectCorruption;
    private final List<RemoteBlock> refused = new ArrayList<>();
    private int unopened;
    private Arriving current;
    private long waitedNanos;

    RemoteStreams(Member member, BlockFetch fetch, List<RemoteBlock> blocks, TaskContext context,
        ShuffleReadMetricsReporter metrics) {
        this.member = member;
        this.fetch = fetch;
        this.blocks = blocks;
        this.context = context;
        this.metrics = metrics;
        unopened = blocks.size();
        detectCorruption =
            (Boolean) SparkEnv.get().conf().get(package$.MODULE$.SHUFFLE_DETECT_CORRUPT());
        // A task may read thousands of partitions, so this must not keep the list of blocks.
        context.addTaskCompletionListener(ended -> { close(fetch, metrics); });
    }

    /** The next block, decrypted and decompressed, or null after the last. */
    InputStream next() {
        while (current != null && !current.last) current.advance();
        current = null;
        for (; unopened > 0; --unopened) {
            try {
                awaitPart();
            } catch (FaroException error) {
                if (fetch.index() < 0) throw error;
                RemoteBlock block = blocks.get(fetch.index());
                if (error.peerLost && !fetch.isUnreached()) throw failure(block, error);
                member.noteRefusal(block, error, fetch.isUnreached());
                refused.add(block);
                continue;
            }
            --unopened;
            current = new Arriving(blocks.get(fetch.index()));
            metrics.incRemoteBlocksFetched(1);
            return decode(current);
        }
        close(fetch, metrics);
        return null;
    }

    /**
     * Blocks that Spark's own fetch may still get: those of an executor that faro never reached,
     * and those that one did not give, as after Spark moved them there from a decommissioned one.
     */
    List<RemoteBlock> refused() {
        return refused;
    }

    private static void close(BlockFetch fetch, ShuffleReadMetricsReporter metrics) {
        metrics.incRemoteReqsDuration(fetch.close());
    }

    private void awaitPart() {
        if (!fetch.advance(0)) {
            long start = System.nanoTime();
            try {
                do {
                    context.killTaskIfInterrupted();
                    if (Thread.interrupted()) throw unchecked(new InterruptedException());
                } while (!fetch.advance(PATIENCE_MILLIS));
            } finally {
                // Spark counts in milliseconds, and most waits are shorter than one.
                long before = Math.round(waitedNanos / 1e6);
                waitedNanos += System.nanoTime() - start;
                metrics.incFetchWaitTime(Math.round(waitedNanos / 1e6) - before);
            }
        }
        metrics.incRemoteBytesRead(fetch.remaining());
    }

    private InputStream decode(Arriving raw) {
        try {
            InputStream decoded = wrap(raw);
            return decoded != raw && detectCorruption ? new Checked(decoded, raw.block) : decoded;
        } catch (IOException error) {
            throw failure(raw.block, error);
        }
    }

    /** Declares what a codec throws for a bad header, which Scala's signature leaves out. */
    private static InputStream wrap(Arriving raw) throws IOException {
        return SparkEnv.get().serializerManager().wrapStream(raw.block.firstId(), raw);
    }

    /** Merely making a FetchFailedException marks the task, whatever catches or wraps it. */
    private static RuntimeException failure(RemoteBlock block, Exception cause) {
        String message = "faro could not fetch " + block.firstId() + " from executor "
            + block.location.executorId() + ": " + cause.getMessage();
        return unchecked(new FetchFailedException(block.location, block.firstId().shuffleId(),
            block.map, block.mapIndex(), block.firstPartition, message, cause));
    }

    /** Throws a checked exception through Scala's interfaces, which declare none. */
    @SuppressWarnings("unchecked")
    private static <T extends Exception> RuntimeException unchecked(Exception error) throws T {
        throw(T) error;
    }

    /** A stream that reads single bytes as it reads many. */
    private abstract static class BulkStream extends InputStream {
        private final byte[] one = new byte[1];

        @Override
        public int read() throws IOException {
            return read(one, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(one[0]);
        }
    }

    /** A block's bytes as they were written. It starts on the block's first part. */
    private final class Arriving extends BulkStream {
        final RemoteBlock block;
        boolean last = fetch.isLast();

        Arriving(RemoteBlock block) {
            this.block = block;
        }

        @Override
        public int read(byte[] target, int offset, int length) {
            Objects.checkFromIndexSize(offset, length, target.length);
            if (length == 0) return 0;
            while (current == this) {
                int count = fetch.read(target, offset, length);
                if (count > 0) return count;
                if (last) break;
                advance();
            }
            return -1;
        }

        @Override
        public int available() {
            return current == this ? fetch.remaining() : 0;
        }

        void advance() {
            try {
                awaitPart();
            } catch (FaroException error) {
                throw fetch.index() < 0 ? error : failure(block, error);
            }
            last = fetch.isLast();
        }
    }

    /** Has a block that does not decode computed again, as Spark's own fetch does. */
    private static final class Checked extends BulkStream {
        private final InputStream decoded;
        private final RemoteBlock block;

        Checked(InputStream decoded, RemoteBlock block) {
            this.decoded = decoded;
            this.block = block;
        }

        @Override
        public int read(byte[] target, int offset, int length) {
            try {
                return decoded.read(target, offset, length);
            } catch (IOException error) {
                throw failure(block, error);
            }
        }

        @Override
        public void close() throws IOException {
            decoded.close();
        }
    }
}
