import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Gives a user Read on a topic and on the group of the same name. Its arguments are a broker, the user and the name. */
public class GrantRead {
  public static void main(String[] args) throws Exception {
    var read = new AccessControlEntry("User:" + args[1], "*", AclOperation.READ, AclPermissionType.ALLOW);
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
      for (ResourceType type : List.of(ResourceType.TOPIC, ResourceType.GROUP)) {
        var binding = new AclBinding(new ResourcePattern(type, args[2], PatternType.LITERAL), read);
        admin.createAcls(List.of(binding)).all().get();
        while (admin.describeAcls(binding.toFilter()).values().get().isEmpty()) {
          Thread.sleep(50);
        }
      }
    }
  }
}
