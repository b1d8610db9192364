//! What users and administrators are told of use against requests.
