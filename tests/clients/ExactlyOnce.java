import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.ScalarFunction;

/**
 * Writes 400 rows to Kafka exactly once. Its first attempt writes other elements and fails before any checkpoint, so
 * they are left in an aborted transaction. Arguments: BROKER TOPIC.
 */
public final class ExactlyOnce {
  private static final AtomicBoolean FAILED = new AtomicBoolean();

  public static final class Element extends ScalarFunction {
    public String eval(Integer number) throws InterruptedException {
      if (number == 300 && FAILED.compareAndSet(false, true)) {
        // The rows so far reach the broker meanwhile.
        Thread.sleep(2000);
        throw new IllegalStateException("the first attempt fails");
      }
      return (FAILED.get() ? "u" : "aborted") + number;
    }
  }

  public static void main(String[] args) throws Exception {
    var config = new Configuration();
    config.setString("restart-strategy.type", "fixed-delay");
    for (var part : new String[] {"rest", "jobmanager", "taskmanager"}) {
      config.setString(part + (part.equals("rest") ? ".bind-address" : ".bind-host"), "127.0.0.1");
    }
    var env = StreamExecutionEnvironment.getExecutionEnvironment(config).setParallelism(1);
    env.enableCheckpointing(60_000).getCheckpointConfig().setMinPauseBetweenCheckpoints(30_000);
    var sql = StreamTableEnvironment.create(env);
    sql.createTemporaryFunction("element_of", Element.class);
    sql.createTemporaryView("numbers", sql.fromDataStream(env.fromSequence(0, 399)).as("n"));
    sql.executeSql("""
        CREATE TABLE counted (redisKey STRING, dataField STRING) WITH (
          'connector' = 'kafka', 'properties.bootstrap.servers' = '%s', 'topic' = '%s', 'format' = 'json',
          'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = 'flink',
          'properties.transaction.timeout.ms' = '600000')""".formatted(args[0], args[1]));
    sql.executeSql("INSERT INTO counted SELECT 'k' || CAST(MOD(n, 20) AS STRING), element_of(CAST(n AS INT)) FROM numbers")
        .await();
    System.exit(0);
  }
}
