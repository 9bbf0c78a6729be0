import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.ApiMessageType;
import org.apache.kafka.common.protocol.*;
import org.apache.kafka.common.requests.*;
import org.apache.kafka.tools.consumer.group.ConsumerGroupCommand;

/** Plays a script against a broker, with Kafka's own encoders, and prints the answers in a form that can be compared. */
public class Dialogue {
    static final ObjectMapper JSON = new ObjectMapper()
        .enable(JsonParser.Feature.ALLOW_UNQUOTED_FIELD_NAMES, JsonParser.Feature.ALLOW_SINGLE_QUOTES);
    /** Ids that the broker made up, by the names that the script gives them. */
    static final Map<String, String> IDS = new TreeMap<>();
    static Socket socket;

    public static void main(String[] arguments) throws Exception {
        String[] address = arguments[0].split(":");
        socket = new Socket(address[0], Integer.parseInt(address[1]));
        socket.setSoTimeout(120_000);
        for (String line : Files.readAllLines(Path.of(arguments[1]))) {
            if (line.isBlank() || line.startsWith("#")) continue;
            System.out.println("> " + line);
            if (line.startsWith("tool ")) {
                System.out.println(tool(("--bootstrap-server " + arguments[0] + line.substring(4)).split(" ")));
            } else {
                System.out.println(request(line));
            }
        }
    }

    static String request(String line) throws Exception {
        for (var id : IDS.entrySet()) line = line.replace(id.getKey(), id.getValue());
        String[] parts = line.split(" -> "), words = parts[0].split(" ", 3);
        ApiMessageType api = Arrays.stream(ApiMessageType.values()).filter(it -> it.name.equals(words[0])).findAny().get();
        short version = Short.parseShort(words[1]);
        ApiMessage request = (ApiMessage) convert(JSON.readTree(words[2]), api.newRequest().getClass());
        JsonNode answer = call(api, version, request);
        // Kafka's coordinators take a moment to start, to hear of a topic and to end a transaction.
        for (int tries = 0; tries < 600 && isPassing(answer, parts); tries++) {
            Thread.sleep(100);
            answer = call(api, version, request);
        }
        for (String directive : Arrays.copyOfRange(parts, 1, parts.length)) {
            String[] nameAndPath = directive.split("=");
            if (nameAndPath.length == 2) IDS.put("$" + nameAndPath[0], answer.at(nameAndPath[1]).asText());
        }
        return Arrays.asList(parts).contains("quiet") ? "" : canonical(answer);
    }

    static boolean isPassing(JsonNode answer, String[] directives) {
        boolean isBusy = answer.findValues("errorCode").stream().anyMatch(code -> Set.of(14, 15, 16, 51).contains(code.asInt()));
        return isBusy || Arrays.stream(directives).anyMatch(it -> it.startsWith("until ") && !canonical(answer).contains(it.substring(6)));
    }

    static JsonNode call(ApiMessageType api, short version, ApiMessage request) throws Exception {
        RequestHeader header = new RequestHeader(ApiKeys.forId(api.apiKey()), version, "script", 1);
        ByteBuffer frame = RequestUtils.serialize(header.data(), header.headerVersion(), request, version);
        DataOutputStream out = new DataOutputStream(socket.getOutputStream());
        out.write(ByteBuffer.allocate(4 + frame.remaining()).putInt(frame.remaining()).put(frame).array());
        DataInputStream in = new DataInputStream(socket.getInputStream());
        ByteBuffer bytes = ByteBuffer.wrap(in.readNBytes(in.readInt()));
        ResponseHeader.parse(bytes, api.responseHeaderVersion(version));
        ApiMessage response = api.newResponse();
        response.read(new ByteBufferAccessor(bytes), version);
        if (bytes.hasRemaining()) throw new IllegalStateException("the response has bytes left over");
        Class<?> converter = Class.forName(response.getClass().getName() + "JsonConverter");
        return (JsonNode) converter.getMethod("write", response.getClass(), short.class).invoke(null, response, version);
    }

    /** Kafka's own converters want every field spelled out; this leaves the rest at their defaults. */
    @SuppressWarnings("unchecked")
    static Object convert(JsonNode node, Type type) throws Exception {
        if (node.isNull()) return null;
        if (type == Uuid.class) return Uuid.fromString(node.asText());
        if (type == byte[].class) return HexFormat.of().parseHex(node.asText());
        if (node.isArray()) {
            boolean isList = type instanceof ParameterizedType;
            Class<?> own = isList ? ArrayList.class : (Class<?>) type;
            Type element = ((ParameterizedType) (isList ? type : own.getGenericSuperclass())).getActualTypeArguments()[0];
            Collection<Object> items = (Collection<Object>) own.getConstructor().newInstance();
            for (JsonNode item : node) items.add(convert(item, element));
            return items;
        }
        if (!node.isObject()) return JSON.treeToValue(node, (Class<?>) type);
        Object message = ((Class<?>) type).getConstructor().newInstance();
        for (var field : node.properties()) {
            Method setter = Arrays.stream(message.getClass().getMethods())
                .filter(it -> it.getName().equalsIgnoreCase("set" + field.getKey())).findAny()
                .orElseThrow(() -> new IllegalArgumentException(type + " has no " + field.getKey()));
            setter.invoke(message, convert(field.getValue(), setter.getGenericParameterTypes()[0]));
        }
        return message;
    }

    /** With lists sorted, ids named, and error messages left out, which each broker words in its own way. */
    static String canonical(JsonNode node) {
        if (node.isValueNode()) return named(node.asText());
        List<String> items = new ArrayList<>();
        if (node.isArray()) {
            node.forEach(item -> items.add(canonical(item)));
            Collections.sort(items);
        }
        for (var field : node.properties()) {
            if (!field.getKey().equals("errorMessage")) items.add(field.getKey() + ":" + canonical(field.getValue()));
        }
        return "(" + String.join(" ", items) + ")";
    }

    static String named(String text) {
        for (var id : IDS.entrySet()) {
            if (id.getValue().length() > 15) text = text.replace(id.getValue(), id.getKey());
        }
        return text;
    }

    /** What Kafka's consumer group tool prints, with its rows sorted and its columns closed up. */
    static String tool(String[] arguments) throws Exception {
        java.io.PrintStream console = System.out;
        var printed = new java.io.ByteArrayOutputStream();
        System.setOut(new java.io.PrintStream(printed));
        org.apache.kafka.common.utils.internals.Exit.setExitProcedure((code, message) -> System.out.println("exit " + code));
        ConsumerGroupCommand.main(arguments);
        System.setOut(console);
        String text = named(printed.toString().replace(arguments[1], "BROKER"));
        var rows = text.lines().filter(row -> !row.isBlank() && !row.startsWith("\t")).map(row -> row.trim().replaceAll(" +", " "));
        return String.join(" | ", rows.sorted().toList());
    }
}
