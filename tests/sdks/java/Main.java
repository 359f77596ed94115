// Runs the commands of ../client.py with Dapr's Java SDK.
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.rpc.ErrorInfo;
import io.dapr.client.DaprClient;
import io.dapr.client.DaprClientBuilder;
import io.dapr.client.DaprPreviewClient;
import io.dapr.client.domain.State;
import io.dapr.client.domain.StateOptions;
import io.dapr.client.domain.TransactionalStateOperation;
import io.dapr.client.domain.TransactionalStateOperation.OperationType;
import io.dapr.config.Properties;
import io.grpc.Context;
import io.grpc.Status;
import io.grpc.protobuf.StatusProto;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

public class Main {
  static final ObjectMapper JSON = new ObjectMapper();
  static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
  static final DaprClient DAPR = new DaprClientBuilder().build();
  static final DaprPreviewClient PREVIEW = new DaprClientBuilder().buildPreviewClient();
  static final ScheduledExecutorService TIMER = Executors.newSingleThreadScheduledExecutor();
  static final Map<Integer, Context.CancellableContext> CANCELLABLE = new ConcurrentHashMap<>();
  static final Map<String, DaprClient> PINGING = new ConcurrentHashMap<>();

  public static void main(String[] arguments) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var pool = Executors.newCachedThreadPool();
    for (String line; (line = input.readLine()) != null; ) {
      JsonNode command = JSON.readTree(line);
      pool.submit(() -> answer(command));
    }
    System.exit(0);
  }

  static Void answer(JsonNode command) throws Exception {
    Map<String, Object> answer = new HashMap<>(Map.of("id", command.get("id")));
    try {
      answer.put("result", run(command));
    } catch (Exception error) {
      Status status = Status.fromThrowable(error);
      answer.put("status", status.getCode().name());
      answer.put("message", status.getDescription() == null ? error.toString() : status.getDescription());
      var details = StatusProto.fromThrowable(error);
      if (details != null && details.getDetailsCount() > 0) {
        answer.put("reason", details.getDetails(0).unpack(ErrorInfo.class).getReason());
      }
    }
    OUT.println(JSON.writeValueAsString(answer));
    return null;
  }

  static Object run(JsonNode command) throws Exception {
    String store = command.path("store").textValue();
    String key = command.path("key").textValue();
    List<State<?>> states = new ArrayList<>();
    for (JsonNode item : command.path("items")) {
      states.add(state(item));
    }
    return switch (command.get("op").asText()) {
      case "save" -> DAPR.saveBulkState(store, states).block();
      case "get" -> shown(DAPR.getState(store, key, JsonNode.class).block());
      case "getBulk" -> {
        List<String> keys = List.of(JSON.treeToValue(command.get("keys"), String[].class));
        yield DAPR.getBulkState(store, keys, JsonNode.class).block().stream().map(Main::shown).toList();
      }
      case "transact" -> {
        List<TransactionalStateOperation<?>> operations = new ArrayList<>();
        for (State<?> state : states) {
          var kind = state.getValue() == null ? OperationType.DELETE : OperationType.UPSERT;
          operations.add(new TransactionalStateOperation<>(kind, state));
        }
        yield DAPR.executeStateTransaction(store, operations).block();
      }
      case "delete" -> DAPR.deleteState(store, key, command.path("etag").textValue(), null).block();
      case "query" -> PREVIEW.queryState(store, command.get("query").asText(), JsonNode.class).block()
          .getResults().stream().map(row -> row.getKey()).toList();
      case "lock" -> PREVIEW.tryLock(store, key, command.get("owner").asText(), 600).block();
      case "unlock" -> PREVIEW.unlock(store, key, command.get("owner").asText()).block().getCode();
      case "patientSave" -> patientSave(command, store, key);
      case "cancel" -> CANCELLABLE.get(command.get("call").asInt()).cancel(null);
      default -> throw new IllegalArgumentException(command.get("op").asText());
    };
  }

  static State<JsonNode> state(JsonNode item) throws Exception {
    JsonNode value = item.has("value") ? JSON.readTree(item.get("value").asText()) : null;
    Map<String, String> metadata = new HashMap<>();
    if (item.has("ttl")) {
      metadata.put("ttlInSeconds", item.get("ttl").asText());
    }
    var options = item.has("firstWrite") ? new StateOptions(null, StateOptions.Concurrency.FIRST_WRITE) : null;
    return new State<>(item.get("key").asText(), value, item.path("etag").textValue(), metadata, options);
  }

  static Map<String, String> shown(State<JsonNode> state) {
    String value = state.getValue() == null ? "" : state.getValue().toString();
    return Map.of("key", state.getKey(), "value", value, "etag", state.getEtag() == null ? "" : state.getEtag());
  }

  static Void patientSave(JsonNode command, String store, String key) throws Exception {
    DaprClient client = command.has("pingPort")
        ? PINGING.computeIfAbsent(command.get("pingPort").asText(), Main::pingingClient)
        : DAPR;
    var context = command.has("timeoutMs")
        ? Context.current().withDeadlineAfter(command.get("timeoutMs").asInt(), TimeUnit.MILLISECONDS, TIMER)
        : Context.current().withCancellation();
    CANCELLABLE.put(command.get("id").asInt(), context);
    return context.call(() -> client.saveState(store, key, Map.of()).block());
  }

  static DaprClient pingingClient(String port) {
    return new DaprClientBuilder()
        .withPropertyOverride(Properties.GRPC_PORT, port)
        .withPropertyOverride(Properties.GRPC_ENABLE_KEEP_ALIVE, "true")
        .withPropertyOverride(Properties.GRPC_KEEP_ALIVE_TIME_SECONDS, "10")
        .withPropertyOverride(Properties.GRPC_KEEP_ALIVE_TIMEOUT_SECONDS, "8")
        .build();
  }
}
