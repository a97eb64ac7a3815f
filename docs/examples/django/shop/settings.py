# Add this to the project's settings.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "shop",  # the host and the role come from PGHOST and PGUSER
        "TEST": {"TEMPLATE": "shop_template"},
    }
}
