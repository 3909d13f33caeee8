package org.apache.spark.shuffle.faro;

import java.nio.charset.StandardCharsets;

/** An error of the native library. */
final class FaroException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** The executor that was fetched from has died, fallen silent or cannot be reached. */
    final boolean peerLost;

    /** Called from native code. */
    FaroException(byte[] message, boolean peerLost) {
        super(new String(message, StandardCharsets.UTF_8));
        this.peerLost = peerLost;
    }
}
