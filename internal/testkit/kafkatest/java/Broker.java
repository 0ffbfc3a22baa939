import java.io.IOException;

import kafka.Kafka;
import kafka.tools.StorageTool;

/** Runs a broker that stops cleanly at a byte on its input, and dies when its input ends. */
public class Broker {
    public static void main(String[] args) {
        Thread watcher = new Thread(() -> {
            try {
                if (System.in.read() >= 0) {
                    System.exit(0);
                }
            } catch (IOException e) {
                e.printStackTrace();
            }
            Runtime.getRuntime().halt(1);
        });
        watcher.setDaemon(true);
        watcher.start();

        String[] format = {
            "format", "--config", args[0], "--cluster-id", "c2VnbG9nLWthZmthdGVzdA", "--ignore-formatted",
            "--add-scram", "SCRAM-SHA-256=" + args[1], "--add-scram", "SCRAM-SHA-512=" + args[1],
        };
        if (StorageTool.execute(format, System.out) != 0) {
            System.exit(1);
        }
        Kafka.main(new String[] {args[0]});
    }
}
