import java.net.InetSocketAddress;
import java.util.HashMap;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** Serves Iceberg's REST servlet on loopback: `Catalog PORT KEY=VALUE...`, with the properties of a JDBC catalog. */
public class Catalog {
  public static void main(String[] arguments) throws Exception {
    var properties = new HashMap<String, String>();
    for (int index = 1; index < arguments.length; index++) {
      String[] pair = arguments[index].split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    var tables = new JdbcCatalog();
    tables.initialize("tests", properties);

    var routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(tables)), "/*");
    var jetty = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    jetty.setHandler(routes);
    jetty.start();
  }
}
