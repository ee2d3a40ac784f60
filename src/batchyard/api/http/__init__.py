"""What all routes share: authentication, the request, query options, and the shapes of replies. It knows no route."""
