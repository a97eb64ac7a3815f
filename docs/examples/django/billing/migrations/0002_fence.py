# Ties the table to the lock "billing". Code that has no token can still write.
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_initial")]
    operations = [
        migrations.RunSQL(
            """
            ALTER TABLE billing_invoice ADD fence_token bigint;
            SELECT lockfence.protect('billing_invoice', lock => 'billing');
            SELECT lockfence.require_token('billing_invoice', false);
            """,
            reverse_sql="""
            SELECT lockfence.unprotect('billing_invoice');
            ALTER TABLE billing_invoice DROP fence_token;
            """,
        )
    ]
