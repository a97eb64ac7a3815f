# Apply this once every writer takes the lock. Later data migrations run as the exempt role.
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("billing", "0002_fence")]
    operations = [
        migrations.RunSQL(
            "SELECT lockfence.require_token('billing_invoice', true, exempt => '{shop_owner}')",
            reverse_sql="SELECT lockfence.require_token('billing_invoice', false)",
        )
    ]
