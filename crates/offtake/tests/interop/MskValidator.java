import java.io.IOException;
import java.nio.file.*;
import java.util.*;
import javax.security.auth.callback.*;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;

/** Stands in for IAM: notes each token in a file, and takes those of any key but a revoked one. */
public class MskValidator implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    private Path tokens;

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {
        tokens = Path.of((String) jaas.get(0).getOptions().get("tokens"));
    }

    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback login)) {
            throw new UnsupportedCallbackException(callbacks[0]);
        }
        String token = login.tokenValue();
        if (new String(Base64.getUrlDecoder().decode(token)).contains("REVOKED")) {
            login.error("access_denied", null, null);
            return;
        }
        Files.writeString(tokens, token + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        login.token(new Token(token, Set.of(), System.currentTimeMillis() + 900_000, "loader", null));
    }

    public void close() {}
}
